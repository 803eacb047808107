import pytest
from packaging.version import Version

from pipeline.cuda.drivers import is_new_enough, parse_driver, ptx_need
from pipeline.cuda.gpus import GPU_NAMES, parse_gpu


@pytest.mark.parametrize(
    ("capability", "names"),
    [
        ("9.0", "9.0|90|sm_90|SM90|sm_90a| h100 |NVIDIA H100 80GB HBM3|NVIDIA GH200 480GB"),
        ("8.0", "NVIDIA A100-SXM4-80GB|A800|A30"),
        ("8.6", "A10G|RTX A6000|A1000|rtx 3090 ti"),
        ("8.9", "L40S|RTX 5000 Ada|NVIDIA GeForce RTX 4090 D"),
        ("7.5", "Tesla T4|Quadro RTX 5000"),
        ("12.0", "rtx 5090|RTX5090|RTX PRO 6000 Blackwell|120"),
        ("12.1", "spark|DGX Spark|NVIDIA GB10"),
        ("14.0", "14.0"),
    ],
)
def test_gpus_by_name(capability, names):
    assert {str(parse_gpu(name)) for name in names.split("|")} == {capability}


def test_every_name_in_a_report_is_understood():
    for capability, names in GPU_NAMES.items():
        assert {parse_gpu(name) for name in names.split(", ")} == {capability}


@pytest.mark.parametrize("text", ["", "H1000", "blackwell", "9", "12", "MI300"])
def test_an_unknown_gpu_is_refused(text):
    with pytest.raises(ValueError, match="is no GPU"):
        parse_gpu(text)


def test_a_branch_stands_for_its_newest_driver():
    need = Version("580.65.06")
    drivers = ("R580", "580.178.04", "580.10", "575")
    assert [is_new_enough(parse_driver(text), need) for text in drivers] == [
        True,
        True,
        False,
        False,
    ]


def test_ptx_needs_the_driver_of_the_first_toolkit_that_knows_it():
    needs = [ptx_need(isa).text for isa in ((6, 5), (7, 4), (8, 5), (8, 6), (9, 0), (9, 9))]
    assert needs == ["450", "470", "555.42.02", "570.26", "580.65.06", None]
