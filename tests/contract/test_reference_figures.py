"""Published figures, and one worked out by hand."""

import pytest

import flopcore
from tests.contract.kit import count

IMAGE = (1, 3, 224, 224)
PUBLISHED = {
    "alexnet": (714_188_480, 61_100_840),
    "vgg16": (15_470_264_320, 138_357_544),
    "resnet18": (1_814_073_344, 11_689_512),
    "resnet50": (4_089_184_256, 25_557_032),
    "mobilenet_v3_large": (216_589_760, 5_483_032),
}


def weightless(kit, name):
    with kit.weightless():
        return kit.vision(name)


def test_lenet(kit):
    model = kit.sequence(
        *(kit.conv(2, 1, 6, 3, padding=1), kit.nn.ReLU(), kit.ranked("MaxPool", 2, 2)),
        *(kit.conv(2, 6, 16, 5), kit.nn.ReLU(), kit.ranked("MaxPool", 2, 2), kit.nn.Flatten()),
        *(kit.linear(400, 120), kit.linear(120, 84), kit.linear(84, 10)),
    )
    report = count(model, (1, 1, 28, 28))
    assert (report.macs, report.flops, report.params) == (341_256, 701_638, 61_610)


@pytest.mark.parametrize("name", PUBLISHED)
def test_without_weights(kit, name):
    report = flopcore.count(weightless(kit, name), IMAGE)
    assert (report.macs, report.params) == PUBLISHED[name]


def test_resnet50_in_both_modes(kit):
    report = count(kit.vision("resnet50"), IMAGE)
    assert (report.macs, report.flops) == (4_089_184_256, 8_217_632_232)


def test_squeezenet_differs_between_the_zoos(kit):
    report = flopcore.count(weightless(kit, "squeezenet1_1"), IMAGE)
    macs = {"torch": 349_151_936, "paddle": 349_537_280}[kit.name]
    assert (report.macs, report.params) == (macs, 1_235_496)


def test_a_batch_of_1024_needs_no_memory(kit):
    report = flopcore.count(weightless(kit, "vgg16"), (1024, *IMAGE[1:]))
    assert report.macs == 1024 * PUBLISHED["vgg16"][0]


def test_resnet18_in_training(kit):
    model = kit.vision("resnet18")
    assert count(model, IMAGE, training=True).backward_macs == 3_510_132_736
    for parameter in kit.freeze(model).fc.parameters():
        kit.set_trainable(parameter, True)
    assert count(model, IMAGE, training=True).backward_macs == 512_000
