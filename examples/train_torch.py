"""Fine-tune a pretrained ResNet-18 on a tfprep dataset with PyTorch, and save it as ONNX for `tfprep export`.

    tfprep convert photos build/data --short-side 256
    python train_torch.py build/data build/model.onnx
    tfprep export build/serving --data build/data --model build/model.onnx --min-accuracy 0.85

The dataset needs one label an image, and the splits `train` and `val`.
Keep resnet.py beside this file. Install torch, onnxscript, safetensors, huggingface_hub and tfprep's
`onnx` extra first.
"""

import argparse
import sys
from pathlib import Path

import torch
from resnet import pretrained_resnet18

import tfprep
from tfprep.batcher import Batches

SIZE = 224


def tensors(batch: dict, first_label: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(batch["image"]), torch.from_numpy(batch["label"] - first_label)


def train_one_epoch(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batches: Batches) -> None:
    model.train()
    for step, batch in enumerate(batches, 1):  # Each loop is the next epoch, with a new order and new crops.
        images, labels = tensors(batch, batches.first_label)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        print(f"Step {step} of {len(batches)}: loss {loss.item():.3f}", file=sys.stderr)


@torch.no_grad()
def accuracy(model: torch.nn.Module, batches: Batches) -> float:
    model.eval()
    pairs = (tensors(batch, batches.first_label) for batch in batches)
    return torch.cat([model(images).argmax(1) == labels for images, labels in pairs]).float().mean().item()


def save_onnx(model: torch.nn.Module, file: Path) -> None:
    """Write one file that takes a batch of any size."""
    file.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model.eval(),
        (torch.zeros(2, 3, SIZE, SIZE),),
        file,
        input_names=["pixels"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        verbose=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="the directory that `tfprep convert` wrote")
    parser.add_argument("model", type=Path, help="where to write the ONNX file")
    parser.add_argument("--augment", default="crop,flip", help="as for tfprep.batches; '' for none")
    parser.add_argument("--epochs", type=int, default=3, help="passes over the train split")
    parser.add_argument("--seed", type=int, default=0, help="of the order, the crops and the new layer")
    parser.add_argument("--test-split", default="val", help="the split to measure accuracy on")
    args = parser.parse_args()

    as_input = {"size": SIZE, "channels": 3, "normalize": "imagenet", "channels_first": True}
    train = tfprep.batches(args.data, batch_size=16, seed=args.seed, augment=args.augment, **as_input)
    test = tfprep.batches(args.data, split=args.test_split, shuffle=False, **as_input)

    torch.manual_seed(args.seed)
    model = pretrained_resnet18(len(train.classes))
    pretrained = [weights for name, weights in model.named_parameters() if not name.startswith("fc.")]
    optimizer = torch.optim.AdamW(
        [{"params": pretrained, "lr": 1e-4}, {"params": model.fc.parameters(), "lr": 3e-3}]
    )
    for epoch in range(1, args.epochs + 1):
        train_one_epoch(model, optimizer, train)
        print(f"Epoch {epoch}: accuracy on {test.split} is {accuracy(model, test):.4f}", flush=True)
    save_onnx(model, args.model)
    train.save_recipe(args.model.parent)


if __name__ == "__main__":
    main()
