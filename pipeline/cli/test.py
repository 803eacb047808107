"""Install built wheels in fresh environments, and run the recipe's test or gpu-test.

Each passed run is added to the wheel's build record, and so to the release's manifest.

example:
  pipeline test matrix/demo.yml --gpu --out dist
"""

import argparse

from pipeline.cli import options, output


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    options.add_out(parser)
    parser.add_argument("--gpu", action="store_true", help="run gpu-test; no visible GPU fails")
    options.add_verbose(parser)


def run(args: argparse.Namespace) -> int:
    from pipeline.build.retest import retest
    from pipeline.gate import render
    from pipeline.gate.verify import verify_wheel

    plan = options.here(options.selected_plan(args))
    interpreters = options.interpreters(args)
    tested = retest(
        plan, args.out, interpreters, output.Stderr(), gpu=args.gpu, verbose=args.verbose
    )
    if output.has_summary():
        for wheel in tested:
            output.append_to_summary(render.markdown(verify_wheel(wheel)))
    if args.json:
        wheels = [record.model_dump(include={"file", "tests"}) for record in tested.values()]
        output.print_json({"ok": True, "wheels": wheels})
    else:
        for wheel in tested:
            print(f"{output.paint('passed', 'green')} {wheel}")
    return 0
