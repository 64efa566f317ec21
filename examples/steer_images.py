"""Steers a trained image model, with no retraining: a row of images for each tilt.

Each column starts from the same noise, so a row differs from the first only by its tilt.
"""

import argparse

import numpy as np
import torch
from diffusers import DDPMPipeline
from matplotlib.figure import Figure
from PIL import Image

from mcscore.torch import Network

# The length of each v. Images vary most in brightness, so that needs the least.
WARMER, BRIGHTER, TOWARD = 0.15, 0.05, 0.25


def sunset(height, width):
    """Paint the default picture, (3, height, width) in [−1, 1]."""
    rows = np.linspace(0, 1, height)[:, None, None]
    sky = (1 - rows / 0.65) * np.array([-0.4, -0.4, 0.5]) + rows / 0.65 * np.array([1, 0.3, -0.6])
    return np.where(rows < 0.65, sky, -0.85).repeat(width, axis=1).transpose(2, 0, 1)


def read_picture(path, height, width):
    pixels = np.asarray(Image.open(path).convert("RGB").resize((width, height)))
    return pixels.transpose(2, 0, 1) / 127.5 - 1


def tilts(picture):
    """Give each row's v."""

    def along(direction):
        direction = np.broadcast_to(direction, picture.shape)
        return direction / np.linalg.norm(direction)

    return {
        "untilted": 0,
        "warmer": WARMER * along(np.reshape([1, 0, -1], (3, 1, 1))),
        "brighter": BRIGHTER * along(1),
        "toward": TOWARD * along(picture - picture.mean()),
    }


def draw(rows, picture, path):
    columns = len(rows["untilted"]) + 1
    figure = Figure(figsize=(columns, len(rows)), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.01, h_pad=0.01, wspace=0, hspace=0)
    for axes, (name, images) in zip(figure.subplots(len(rows), columns), rows.items(), strict=True):
        for ax, image in zip(axes[1:], images, strict=True):
            ax.imshow(np.clip(image.transpose(1, 2, 0) / 2 + 0.5, 0, 1))
        if name == "toward":
            inset = axes[0].inset_axes([0.22, 0.04, 0.56, 0.56])
            inset.imshow(picture.transpose(1, 2, 0) / 2 + 0.5)
            inset.set_axis_off()
        axes[0].text(0.5, 0.75 if name == "toward" else 0.5, name, ha="center", va="center")
        for ax in axes:
            ax.set_axis_off()
    figure.savefig(path, dpi=90)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="google/ddpm-cifar10-32", help="name or folder")
    parser.add_argument("--picture", help="an image file to steer toward; by default a sunset")
    parser.add_argument("--images", type=int, default=9)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="steered_images.png")
    options = parser.parse_args(arguments)

    pipeline = DDPMPipeline.from_pretrained(options.model)
    pipeline.to("cuda" if torch.cuda.is_available() else "cpu")
    network = Network.from_diffusers(pipeline.unet, pipeline.scheduler)
    channels, *size = network.event_shape
    if channels != 3:
        parser.error(f"this example is for colour images, and the model has {channels} channels")
    picture = read_picture(options.picture, *size) if options.picture else sunset(*size)

    rows, calls = {}, []
    pipeline.unet.register_forward_hook(lambda *_: calls.append(None))
    for name, v in tilts(picture).items():
        calls.clear()
        images = network.tilt(v).sample(options.images, steps=options.steps, rng=options.seed)
        rows[name] = images = images.cpu().numpy()
        red, _, blue = images.mean(axis=(0, 2, 3))
        distance = np.sqrt(np.mean((images - picture) ** 2))
        print(
            f"{name}: red − blue {red - blue:.2f}, mean {images.mean():.2f}, "
            f"off by {distance:.2f}, variance {images.var(axis=0).sum():.0f}, {len(calls)} calls"
        )
    draw(rows, picture, options.plot)


if __name__ == "__main__":
    main()
