from pipeline.build.compile_progress import CompileProgress


def after(*timed_lines):
    progress = CompileProgress()
    for seconds, line in timed_lines:
        progress.read_line(line, seconds)
    return progress


def test_ninja_gives_an_estimate_from_the_time_of_its_own_steps():
    progress = after((100, "[1/41] nvcc a.cu"), (160, "[2/41] nvcc b.cu"), (400, "[11/41] nvcc"))
    assert (
        progress.describe(11, 400)
        == "11 files compiled in 0:06:40; step 11 of 41, about 15 min left"
    )


def test_cmakes_makefiles_give_a_percentage():
    progress = after((0, "[  0%] Building"), (3600, "[ 25%] Building CUDA object"))
    assert progress.describe(1, 3600) == "1 file compiled in 1:00:00; 25%, about 3 h 0 min left"


def test_a_new_counter_starts_a_new_estimate():
    progress = after((0, "[1/3] a"), (50, "[3/3] c"))
    assert progress.describe(3, 60) == "3 files compiled in 0:01:00"
    progress.read_line("[1/90] d", 70)
    assert progress.describe(4, 80) == "4 files compiled in 0:01:20; step 1 of 90"


def test_before_the_first_file_it_shows_the_last_output():
    progress = after((1, "Downloading torch"))
    assert progress.describe(0, 30).endswith("last output: Downloading torch")
