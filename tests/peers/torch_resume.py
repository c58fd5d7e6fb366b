"""Trains for three epochs with a checkpoint at each step, and goes on from the checkpoint if there is one.

Arguments: the data, the checkpoint, and the step at which to be killed. Prints the steps and the weights.
"""

import json
import os
import signal
import sys

import torch

import tfprep

data, checkpoint, fatal_step = sys.argv[1:]
torch.set_num_threads(1)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.Flatten(), torch.nn.Linear(72, 40))
optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
seed = None if os.path.exists(checkpoint) else 7  # A state brings its own.
batches = tfprep.batches(
    data,
    batch_size=8,
    epochs=3,
    seed=seed,
    size=8,
    augment="crop,flip",
    normalize="unit",
    channels_first=True,
)
parts = {"model": model, "optimizer": optimizer, "batches": batches}
if os.path.exists(checkpoint):
    for name, state in torch.load(checkpoint).items():
        parts[name].load_state_dict(state)

for step, batch in enumerate(batches, 1):
    optimizer.zero_grad()
    logits = model(torch.from_numpy(batch["image"]))
    torch.nn.functional.cross_entropy(logits, torch.from_numpy(batch["label"])).backward()
    optimizer.step()
    if step == int(fatal_step):
        os.kill(os.getpid(), signal.SIGKILL)
    torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
json.dump({"steps": step, "weights": [weights.tolist() for weights in model.parameters()]}, sys.stdout)
