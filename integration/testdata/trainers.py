"""The same small job under Hugging Face's Trainer and under Lightning. The first argument names one."""

import time

import torch
from workload import PAUSE, Paced, args, batches, finish, rank, world


def huggingface():
    """A step has two forward passes, and every fifth is followed by three of evaluation."""
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = Paced()

        def forward(self, x, labels):
            return {"loss": (self.layer(x) - labels).square().mean()}

    class Upload(TrainerCallback):
        def on_save(self, settings, state, control, **_):
            if state.global_step == 10:
                time.sleep(PAUSE if rank == 0 else 0)
                torch.distributed.barrier()

    # Trainer cannot resume on CPUs without this.
    torch.serialization.register_package(1, lambda _: None, lambda storage, where: storage if where == "cpu:0" else None)
    data = [{"x": x, "labels": x} for x in torch.randn(1000, 8)]
    settings = TrainingArguments(
        args.folder,
        max_steps=40 if args.resume else 20,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=5,
        save_steps=10,
        use_cpu=True,
        ddp_backend="gloo",
        report_to=[],
        disable_tqdm=True,
    )
    model = Model()
    trainer = Trainer(model, settings, train_dataset=data, eval_dataset=data[: 24 * world], callbacks=[Upload()])
    trainer.train(resume_from_checkpoint=args.resume or None)
    return model


def lightning():
    from lightning.pytorch import LightningModule, Trainer, callbacks

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = Paced()

        def training_step(self, x, _):
            return self.layer(x).square().mean()

        def validation_step(self, x, _):
            self.log("loss", self.layer(x).square().mean(), sync_dist=True)

        def configure_optimizers(self):
            # It keeps no count of steps, so the number after a resume can only be the trainer's.
            return torch.optim.SGD(self.parameters(), 0.01)

    model = Model()
    trainer = Trainer(
        accelerator="cpu",
        devices=world,
        strategy="ddp",
        max_epochs=4 if args.resume else 2,
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
        callbacks=[callbacks.ModelCheckpoint(args.folder, save_last=True)],
    )
    trainer.fit(model, batches(10 * world), batches(2 * world), ckpt_path=f"{args.folder}/last.ckpt" if args.resume else None)
    return model


torch.manual_seed(0)
finish(globals()[args.shape]())
