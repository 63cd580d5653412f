"""torchvision's ResNet recipe, with exact evaluation on any number of ranks.

torchrun --nproc-per-node 8 resnet_torchrun.py train.well val.well run.well
"""

import argparse
import os

import torch
import torch.distributed as dist
import torchvision
from torch import nn
from torch.optim import lr_scheduler

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.torch import batches

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train", help="a dataset with the columns image and label")
parser.add_argument("val", help="another, with the same classes")
parser.add_argument("run", help="where checkpoints go; a run that is there goes on")
parser.add_argument("--model", default="resnet50")
parser.add_argument("--epochs", type=int, default=600)
parser.add_argument("--batch-size", type=int, default=128, help="on each rank")
parser.add_argument("--lr", type=float, default=0.5)
parser.add_argument("--train-crop", type=int, default=176)
parser.add_argument("--val-crop", type=int, default=224)
args = parser.parse_args()

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

train, val = bw.open(args.train), bw.open(args.val)
classes, columns = int(train["label"][:].max()) + 1, ("image", "label")
normalize = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
mixes = [T.MixUp(alpha=0.2, num_classes=classes), T.CutMix(alpha=1.0, num_classes=classes)]
augment = [
    T.RandomResizedCrop(args.train_crop),
    T.RandomFlip(),
    T.TrivialAugmentWide(interpolation="bilinear"),
    normalize,
    T.RandomErasing(0.1),
    T.RandomChoice(mixes),
]
centre = [T.Resize(args.val_crop + 8), T.CenterCrop(args.val_crop), normalize]
shared = {"batch_size": args.batch_size, "columns": columns, "shard": "auto"}
# Batch norm cannot train on a last batch of one row.
loader = bw.Loader(train, shuffle=True, transforms=augment, last="drop", **shared)
val_loader = bw.Loader(val, transforms=centre, **shared)

torch.manual_seed(0)
net = torchvision.models.get_model(args.model, num_classes=classes).to(device)
model = nn.parallel.DistributedDataParallel(net)
norms = [p for m in net.modules() if isinstance(m, nn.BatchNorm2d) for p in m.parameters()]
others = [p for p in net.parameters() if all(p is not norm for norm in norms)]
groups = [{"params": norms}, {"params": others, "weight_decay": 2e-5}]
optimizer = torch.optim.SGD(groups, lr=args.lr, momentum=0.9)
warm_up = lr_scheduler.LinearLR(optimizer, 0.01, total_iters=5)
cosine = lr_scheduler.CosineAnnealingLR(optimizer, max(args.epochs - 5, 1))
scheduler = lr_scheduler.SequentialLR(optimizer, [warm_up, cosine], [5])


@torch.no_grad()
def evaluate() -> dict[str, float]:
    """Adds up sums, not means: no row is repeated, so the ranks' shares may differ by one."""
    model.eval()
    sums = torch.zeros(3, dtype=torch.float64, device=device)
    for images, labels in batches(val_loader, device=device, output=columns):
        scores = model(images)
        sums[0] += len(labels)
        sums[1] += (scores.argmax(1) == labels).sum()
        sums[2] += nn.functional.cross_entropy(scores, labels, reduction="sum")
    dist.all_reduce(sums)
    rows, right, loss = sums.tolist()
    return {"rows": int(rows), "accuracy": right / rows, "loss": loss / rows}


run = bw.Checkpoints(args.run, keep_last=2)
parts = {"model": net, "optimizer": optimizer, "scheduler": scheduler, "loader": loader}
if run.latest:
    for name, state in run.load().items():
        parts[name].load_state_dict(state)

for epoch in range(loader.epoch, args.epochs):
    model.train()
    for images, labels in batches(loader, device=device, output=columns):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1).backward()
        optimizer.step()
    scheduler.step()
    metrics = evaluate()
    run.save({name: part.state_dict() for name, part in parts.items()}, metrics=metrics)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: {metrics}")
dist.destroy_process_group()
