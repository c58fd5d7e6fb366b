"""Import this before torchvision, whose compiled operators do not load beside PyTorch's build for CPUs.

Only `nms` is needed, and Ultralytics' own version of it stands in. Run as a module, this runs the script
that it is given.
"""

import runpy
import sys
from importlib import import_module

import torch

for name in "nms", "qnms":
    torch.library.define(
        f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
    )
import_module("torchvision.extension")._has_ops = lambda: True


@torch.library.impl("torchvision::nms", "CPU")
def nms(boxes, scores, iou):
    from ultralytics.utils.nms import TorchNMS

    return TorchNMS.nms(boxes, scores, iou)


if __name__ == "__main__":
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
