"""The PaddleClas models that torchvision or timm also has, and how the two differ."""

from __future__ import annotations

from benchmarks.zoo.paddle_oracle import Departure
from benchmarks.zoo.paddle_vision_models import DEPARTURES as VISION_DEPARTURES

# PaddleClas name → the same network in torchvision or timm.
TWINS = {
    "AlexNet": "torchvision:alexnet",
    "ConvNeXt_tiny": "torchvision:convnext_tiny",
    "CSPDarkNet53": "timm:cspdarknet53",
    "DarkNet53": "timm:darknet53",
    "DeiT_tiny_distilled_patch16_224": "timm:deit_tiny_distilled_patch16_224",
    "DenseNet121": "torchvision:densenet121",
    "DLA34": "timm:dla34",
    "DPN68": "timm:dpn68",
    "EfficientNetB0": "torchvision:efficientnet_b0",
    "EfficientNetV2_S": "torchvision:efficientnet_v2_s",
    "FasterNet_T0": "timm:fasternet_t0",
    "GhostNet_x1_0": "timm:ghostnet_100",
    "HRNet_W18_C": "timm:hrnet_w18",
    "InceptionV3": "timm:inception_v3",
    "InceptionV4": "timm:inception_v4",
    "LeViT_128S": "timm:levit_128s",
    "MixNet_S": "timm:mixnet_s",
    "MobileNetV1": "timm:mobilenetv1_100",
    "MobileNetV2": "torchvision:mobilenet_v2",
    "MobileNetV3_large_x1_0": "torchvision:mobilenet_v3_large",
    "MobileNetV4_conv_small": "timm:mobilenetv4_conv_small",
    "MobileViT_XXS": "timm:mobilevit_xxs",
    "MobileViTV2_x0_5": "timm:mobilevitv2_050",
    "NextViT_small_224": "timm:nextvit_small",
    "pcpvt_small": "timm:twins_pcpvt_small",
    "PPHGNet_tiny": "timm:hgnet_tiny",
    "PPHGNetV2_B0": "timm:hgnetv2_b0",
    "PPLCNet_x1_0": "timm:lcnet_100",
    "PVT_V2_B0": "timm:pvt_v2_b0",
    "RegNetX_400MF": "timm:regnetx_004",
    "RepVGG_A0": "timm:repvgg_a0",
    "Res2Net50_26w_4s": "timm:res2net50_26w_4s",
    "ResNeSt50": "timm:resnest50d",
    "ResNet50": "torchvision:resnet50",
    "ResNet50_vc": "timm:resnet50c",
    "ResNeXt101_32x8d_wsl": "torchvision:resnext101_32x8d",
    "ResNeXt50_32x4d": "torchvision:resnext50_32x4d",
    "ResNeXt50_vd_32x4d": "timm:resnext50d_32x4d",
    "ReXNet_1_0": "timm:rexnet_100",
    "SE_ResNeXt50_32x4d": "timm:seresnext50_32x4d",
    "ShuffleNetV2_x1_0": "torchvision:shufflenet_v2_x1_0",
    "SqueezeNet1_0": "torchvision:squeezenet1_0",
    "StarNet_S1": "timm:starnet_s1",
    "SwinTransformer_tiny_patch4_window7_224": "timm:swin_tiny_patch4_window7_224",
    "SwinTransformerV2_tiny_patch4_window8_256": "timm:swinv2_tiny_window8_256",
    "TinyNet_A": "timm:tinynet_a",
    "TNT_small": "timm:tnt_s_legacy_patch16_224",
    "VGG11": "torchvision:vgg11",
    "ViT_base_patch16_224": "torchvision:vit_b_16",
}


def _cropped(*strided: tuple[int, int]) -> Departure:
    """Each is a convolution's number of weights, and the side of the map that is kept."""
    return Departure(
        "each strided convolution computes one more row and column, and then crops them",
        sum(weights * ((side + 1) ** 2 - side**2) for weights, side in strided),
    )


def _no_bias(where: str, channels: int) -> Departure:
    return Departure(f"no bias in {where}", params=-channels)


def _more_blocks(reason: str, *blocks: tuple[int, int, int, int]) -> Departure:
    """Inverted residual blocks: channels, expansion, kernel size and side of the map."""
    macs = params = 0
    for channels, expansion, kernel, side in blocks:
        wide, squeezed, expands = channels * expansion, channels // 4, expansion > 1
        weights = wide * ((1 + expands) * channels + kernel**2)
        macs += weights * side**2 + 2 * wide * squeezed
        params += weights + 2 * ((1 + expands) * wide + channels)
        params += 2 * wide * squeezed + wide + squeezed
    return Departure(reason, macs, params)


# The channels of three squeeze-and-excitation blocks, and how many fewer they are squeezed to.
_NARROWER = (72, 24 - 18), (120, 32 - 30), (120, 32 - 30)
DEPARTURES = {
    "EfficientNetB0": _cropped(
        (27 * 32, 112), (9 * 96, 56), (25 * 144, 28), (9 * 240, 14), (25 * 672, 7)
    ),
    "EfficientNetV2_S": _cropped(
        (27 * 24, 112), (9 * 24 * 96, 56), (9 * 48 * 192, 28), (9 * 256, 14), (9 * 960, 7)
    ),
    "GhostNet_x1_0": Departure(
        "two squeezed widths that are not rounded to 4, and a norm for the last convolution's bias",
        -2 * (72 + 120) * 2,
        -(2 * (72 + 120) + 2) * 2 + 1280,
    ),
    "HRNet_W18_C": _no_bias("four convolutions of the head", 256 + 512 + 1024 + 2048),
    "LeViT_128S": Departure("no distillation head", -384 * 1000, -(2 * 384 + 385 * 1000)),
    "MobileNetV2": Departure(
        "one more 1×1 convolution in the first block", 32 * 32 * 112**2, 32 * 32 + 2 * 32
    ),
    "MobileNetV3_large_x1_0": Departure(
        "one more 1×1 convolution in the first block, squeezed widths that are not rounded to 8, "
        "and no bias in the last convolution",
        16 * 16 * 112**2 - sum(2 * channels * fewer for channels, fewer in _NARROWER),
        16 * 18 - sum((2 * channels + 1) * fewer for channels, fewer in _NARROWER) - 1280,
    ),
    "PPLCNet_x1_0": _no_bias("the last convolution", 1280),
    "ResNeSt50": _no_bias(
        "the first convolution of each split attention", 3 * 32 + 4 * 64 + 6 * 128 + 3 * 256
    ),
    "SqueezeNet1_0": VISION_DEPARTURES["squeezenet1_0"],
    "TinyNet_A": _more_blocks(
        "depths are rounded up, which gives four stages one more block",
        (16, 1, 3, 112),
        (24, 6, 3, 56),
        (40, 6, 5, 28),
        (320, 6, 3, 7),
    ),
    "TNT_small": Departure(
        "each block's projection has no bias, and two norms of 384 features for one of 24",
        params=12 * (2 * 2 * 384 - 2 * 24 - 384),
    ),
    "VGG11": _no_bias("the convolutions", 64 + 128 + 2 * 256 + 4 * 512),
}
