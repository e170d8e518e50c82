"""Data-parallel training that survives losing its nodes. Every recipe's script ends in `train`."""

import argparse
import math
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader


def arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch", type=int, required=True, help="images per process")
    parser.add_argument("--lr", type=float, required=True, help="for 16 images a step; it is scaled to the real number")
    parser.add_argument("--checkpoint-every", type=int, default=500, help="steps")
    return parser


def join():
    """Meet the other processes, of a `pytorch` job or an `mpi` one, and return this one's device."""
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        for ours, theirs in (("RANK", "RANK"), ("WORLD_SIZE", "SIZE"), ("LOCAL_RANK", "LOCAL_RANK")):
            os.environ[ours] = os.environ[f"OMPI_COMM_WORLD_{theirs}"]
        os.environ["MASTER_ADDR"] = os.environ["AZ_BATCHAI_MPI_MASTER_NODE"]
        os.environ.setdefault("MASTER_PORT", "29500")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    elif Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        raise SystemExit("This PyTorch cannot use the GPUs here. To train on the CPU, set CUDA_VISIBLE_DEVICES=''")
    else:
        device = torch.device("cpu")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", init_method="env://")
    torch.manual_seed(0)
    return device


def train(model, dataset, loss_of, options, device, collate=None):
    """Leaves the weights in outputs/model.pt. `loss_of(model, batch, device)` gives one batch's loss."""
    rank, size = dist.get_rank(), dist.get_world_size()
    on_gpu = device.type == "cuda"
    peak = options.lr * options.batch * size / 16
    optimizer = torch.optim.SGD(model.to(device).parameters(), peak, momentum=0.9, weight_decay=1e-4)
    done = _resume(model, optimizer)
    parallel = torch.nn.parallel.DistributedDataParallel(model.train(), device_ids=[device] if on_gpu else None)
    shard = torch.arange(rank, len(dataset), size)
    print(f"rank {rank} on {device} over {dist.get_backend()}: shard {rank} of {size}, {len(shard)} images")
    batches = _batches(shard, options.batch, options.steps)[done:]
    loader = DataLoader(dataset, batch_sampler=batches, collate_fn=collate, num_workers=4 * on_gpu, pin_memory=on_gpu)

    report_every = min(100, math.ceil(options.steps / 10))
    losses, since = [], time.perf_counter()
    for step, batch in enumerate(loader, done + 1):
        # Nothing depends on where this process started, so a resumed run repeats an undisturbed one.
        torch.manual_seed(step * size + rank)
        warm_up = min(1, step / min(500, options.steps / 5))
        optimizer.param_groups[0]["lr"] = peak * warm_up * (1 + math.cos(math.pi * (step - 1) / options.steps)) / 2
        loss = loss_of(parallel, batch, device)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10, error_if_nonfinite=True)
        optimizer.step()
        losses.append(loss.detach())
        if step % report_every == 0 or step == options.steps:
            dist.all_reduce(total := torch.stack(losses).mean())
            mean = total.item() / size
            speed = len(losses) * options.batch * size / (time.perf_counter() - since)
            report(step, loss=mean, images_per_second=speed)
            losses, since = [], time.perf_counter()
        if rank == 0 and step % options.checkpoint_every == 0 and step < options.steps:
            _save(step, model, optimizer)
    if rank == 0:
        torch.save({name: value.cpu() for name, value in model.state_dict().items()}, "outputs/model.pt")
    dist.barrier()
    dist.destroy_process_group()


def report(step, **metrics):
    """To the log, and to the run's history, where `gpuyard compare` finds them."""
    print(f"step {step}", *(f"{name} {value:.4f}" for name, value in metrics.items()), sep="  ")
    if is_first() and (run := os.environ.get("MLFLOW_RUN_ID")):
        import mlflow

        mlflow.log_metrics(metrics, step=step, run_id=run)


def is_first():
    return os.environ["RANK"] == "0"


def classification_loss(model, batch, device):
    images, labels = batch
    return torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))


@torch.no_grad()
def accuracy(model, dataset, device):
    model.eval()
    batches = DataLoader(dataset, batch_size=128)
    right = sum((model(images.to(device)).argmax(1).cpu() == labels).sum() for images, labels in batches)
    return right.item() / len(dataset)


def _batches(shard, batch, steps):
    """The shard, in a new order for each epoch, cut into one batch for each step."""
    generator = torch.Generator().manual_seed(0)
    epochs = [shard[torch.randperm(len(shard), generator=generator)] for _ in range(steps * batch // len(shard) + 1)]
    return torch.cat(epochs)[: steps * batch].view(steps, batch).tolist()


def _markers():
    return sorted(Path(os.environ["GPUYARD_CHECKPOINTS"]).glob("step-*.done"))


def _save(step, model, optimizer):
    """A mount keeps only closed files and cannot replace one in a single step: so a new name, and then a marker."""
    file = Path(os.environ["GPUYARD_CHECKPOINTS"], f"step-{step:08}.pt")
    torch.save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, file)
    file.with_suffix(".done").touch()
    for old in _markers()[:-2]:
        old.unlink()
        old.with_suffix(".pt").unlink()


def _resume(model, optimizer):
    """The steps already done. One process chooses the checkpoint, since nodes may see a mount differently."""
    markers = _markers() if is_first() else []
    shared = [torch.load(markers[-1].with_suffix(".pt"), map_location="cpu") if markers else None]
    dist.broadcast_object_list(shared)
    if not (state := shared[0]):
        return 0
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    print(f"resuming after step {state['step']}")
    return state["step"]
