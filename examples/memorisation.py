"""Studies how the ideal denoiser of an image set memorises it.

    python examples/memorisation.py                           # scikit-learn's digits
    python examples/memorisation.py --fashion FOLDER          # Fashion-MNIST's own .gz files
    python examples/memorisation.py images.npy --labels labels.npy

It prints a table, and saves memorisation.png, nearest.png and, for images, patches.png in --out.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import mcscore
from mcscore import plot

SIGMAS = np.geomspace(0.05, 80, 19)
SHOWN, NEIGHBOURS = 10, 4


def load(arguments):
    """Give images of shape (N,) + event, in any type, and their labels or None."""
    if arguments.fashion:
        images, labels = (
            np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)
            for path, header in [
                (arguments.fashion / "train-images-idx3-ubyte.gz", 16),
                (arguments.fashion / "train-labels-idx1-ubyte.gz", 8),
            ]
        )
        return images.reshape(-1, 28, 28), labels
    if arguments.images:
        return np.load(arguments.images, "r"), arguments.labels and np.load(arguments.labels)
    from sklearn.datasets import load_digits

    digits = load_digits()
    return digits.images, digits.target


def noise_curves(model, clean, rows, rng):
    """Denoise noised training images, with and without each one among the samples."""
    curves = {name: [] for name in ("entropy", "entropy, left out", "error", "error, left out")}
    for sigma in SIGMAS:
        u = clean + sigma * rng.standard_normal(clean.shape)
        for suffix, exclude in [("", None), (", left out", rows)]:
            found = model.evaluate(u, sigma, alpha=1, entropy=True, exclude=exclude)
            curves["entropy" + suffix].append(found.entropy.mean())
            curves["error" + suffix].append(np.mean((found.denoised - clean) ** 2))
    return curves


def sample_and_watch(model, count, labels, rng):
    """Sample, and give at each level the weight on each run's final image and on its class."""
    one_hot = None if labels is None else labels[:, None] == np.unique(labels)
    levels, seen = [], []

    def denoiser(u, sigma):
        levels.append(sigma)
        seen.append(model.evaluate(u, sigma, alpha=1, top=1, of=one_hot))
        return seen[-1].denoised

    shape, limits = (count, *model.event_shape), {"sigma_min": SIGMAS[0], "sigma_max": SIGMAS[-1]}
    limits["center"] = model.summary().mean[0]
    made = mcscore.reverse_diffusion(denoiser, shape, convention="ve", steps=40, rng=rng, **limits)
    final = seen[-1].top_rows[:, 0]
    shares = {
        "image": [np.exp(e.top_log_weights[:, 0]) * (e.top_rows[:, 0] == final) for e in seen]
    }
    if one_hot is not None:
        shares["class"] = [e.expected[one_hot[final]] for e in seen]
    return made, np.array(levels), {name: np.array(rows) for name, rows in shares.items()}


def decided_at(levels, shares):
    """Give the median level from which a run's share stays above 90%."""
    settled = np.logical_and.accumulate(shares[::-1] > 0.9).sum(axis=0)
    return np.median(levels[-np.maximum(settled, 1)])


def draw_curves(curves, levels, shares, count):
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    entropy, error, decision = axes = figure.subplots(1, 3, sharex=True)
    for ax, name in [(entropy, "entropy"), (error, "error")]:
        ax.plot(SIGMAS, curves[name], label="image kept")
        ax.plot(SIGMAS, curves[f"{name}, left out"], label="image left out")
    entropy.axhline(np.log(count), color="0.6", ls=":", label="log N")
    for (name, share), color in zip(shares.items(), ["C2", "C4"], strict=False):
        decision.plot(levels, share.mean(axis=1), color=color, label=f"its final {name}")
        decision.axvline(decided_at(levels, share), color=color, ls="--", lw=1)
    titles = ["entropy of the weights", "squared error of a pixel", "a sampling run's weight on"]
    for ax, title in zip(axes, titles, strict=True):
        ax.set(xscale="log", xlabel="σ", title=title)
        ax.legend(frameon=False, fontsize="small", loc="center left")
    return figure


def draw_nearest(made, neighbours):
    figure = Figure(figsize=(len(made), 1.15 * (1 + NEIGHBOURS)), layout="constrained")
    axes = figure.subplots(1 + NEIGHBOURS, len(made), squeeze=False)
    for panels, image, others in zip(axes.T, made, neighbours, strict=True):
        for rank, (ax, shown) in enumerate(zip(panels, [image, *others], strict=True)):
            pixels = np.atleast_2d(np.clip(shown / 2 + 0.5, 0, 1).squeeze())
            channels_first = pixels.ndim == 3 and pixels.shape[2] > 4
            ax.imshow(
                np.moveaxis(pixels, 0, 2) if channels_first else pixels, "gray", vmin=0, vmax=1
            )
            ax.set(xticks=[], yticks=[])
            ax.set_xlabel(f"{np.linalg.norm(shown - image):.1f}" if rank else "", fontsize="small")
    for rank, ax in enumerate(axes[:, 0]):
        ax.set_ylabel(f"nearest {rank}" if rank else "sample", fontsize="small")
    return figure


def window(noise):
    """Give wide windows at high noise, which sets the outline, and narrow ones for the detail."""
    return 2 * int(min(2 + 8 * noise, 999)) + 1


def draw_patchwise(model):
    """Sample the ideal and the patch-wise denoiser from the same noise."""
    event, figure = model.event_shape, Figure(figsize=(SHOWN, 8.4), layout="constrained")
    axis = None if len(event) == 2 else -1 if event[2] <= 4 else 0
    patchwise = model.local(window, combine="average", channel_axis=axis)
    noise = np.random.default_rng(0).standard_normal((SHOWN, *event))
    denoisers = {"The ideal denoiser": model, "The patch-wise denoiser": patchwise}
    for ax, (name, denoiser) in zip(figure.subplots(2), denoisers.items(), strict=True):
        made = denoiser.sample(SHOWN, steps=30, sigma_min=SIGMAS[0], noise=noise)
        distances = model.nearest(made)[1]
        ratio = np.median(distances[:, 0] / distances[:, 1])
        title = f"{name}: the nearest image is {ratio:.2f} times as far as the second"
        plot.samples(made, model, ax=ax).set_title(title)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", nargs="?", type=Path, help="a .npy of shape (N,) + event")
    parser.add_argument("--labels", type=Path, help="a .npy with each image's class")
    parser.add_argument("--fashion", type=Path, help="a folder with Fashion-MNIST")
    parser.add_argument("--samples", type=Path, help="a .npy of your own samples, in [-1, 1]")
    parser.add_argument("--queries", type=int, default=96, help="images for each average")
    parser.add_argument("--out", type=Path, default=Path())
    arguments, rng = parser.parse_args(), np.random.default_rng(0)

    images, labels = load(arguments)
    low, high = float(images.min()), float(images.max())
    scale, shift = 2 / (high - low), -(high + low) / (high - low)  # to [-1, 1]
    model = mcscore.ScoreEstimator(
        images, scale=scale, shift=shift, copy=False, dtype="float32", chains=False
    )

    rows = rng.integers(len(images), size=arguments.queries)
    curves = noise_curves(model, scale * images[rows] + shift, rows, rng)
    print("  sigma", *(f"{name:>18}" for name in curves))
    for sigma, *values in zip(SIGMAS, *curves.values(), strict=True):
        print(f"{sigma:7.3g}", *(f"{value:18.4f}" for value in values))

    made, levels, shares = sample_and_watch(model, arguments.queries, labels, rng)
    for name, share in shares.items():
        print(f"The {name} is decided at sigma = {decided_at(levels, share):.2f}")

    made = (np.load(arguments.samples) if arguments.samples else made)[:SHOWN]
    nearest = model.nearest(made, NEIGHBOURS)[0]
    draw_curves(curves, levels, shares, len(images)).savefig(arguments.out / "memorisation.png")
    draw_nearest(made, scale * images[nearest] + shift).savefig(arguments.out / "nearest.png")
    if images.ndim in (3, 4):
        draw_patchwise(model).savefig(arguments.out / "patches.png")


if __name__ == "__main__":
    main()
