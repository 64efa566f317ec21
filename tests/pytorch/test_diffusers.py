"""Tiny untrained models from diffusers, against their schedulers' own steps."""

import pickle
import warnings
from types import SimpleNamespace

import pytest
from numpy.testing import assert_allclose

from mcscore import ReliabilityWarning

torch = pytest.importorskip("torch")
from mcscore.torch import Network  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:__array:DeprecationWarning")  # within diffusers
torch.set_num_threads(1)  # which is faster for networks this small
U = torch.randn(2, 3, 4, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def diffusers():
    return pytest.importorskip("diffusers")


def tiny_unet(diffusers, **options):
    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    sizes = {"block_out_channels": (8,), "norm_num_groups": 4, "layers_per_block": 1}
    return diffusers.UNet2DModel(4, **blocks, **sizes, **options).eval()


@pytest.mark.parametrize(
    "options",
    [
        {"prediction_type": "epsilon", "clip_sample": False},
        {"prediction_type": "sample", "clip_sample_range": 0.1},
        {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True},
        {"beta_schedule": "squaredcos_cap_v2", "variance_type": "learned_range"},
    ],
)
@torch.no_grad()
def test_the_denoised_point_is_the_schedulers(diffusers, options):
    unet = tiny_unet(diffusers, out_channels=6 if "variance_type" in options else 3)
    scheduler = diffusers.DDPMScheduler(**options)
    u, steps = torch.randn(1000, 3, 4, 4), torch.arange(1000)
    outputs = unet(u, steps).sample
    wanted = [scheduler.step(outputs[[t]], t, u[[t]]).pred_original_sample for t in range(1000)]
    net, sigmas = (
        Network.from_diffusers(unet, scheduler),
        (1 - scheduler.alphas_cumprod.double()).sqrt(),
    )
    assert_allclose(net.denoise(u, sigmas), torch.cat(wanted), rtol=1e-4, atol=1e-4)
    with warnings.catch_warnings():  # an untrained model may describe no distribution to tilt
        warnings.simplefilter("ignore", ReliabilityWarning)
        assert net.tilt(0.1).sample(2, steps=3).isfinite().all()


def own_denoised(scheduler, call, u, index=0):
    """Give σ, u in the network's convention, and the denoised point of the scheduler's step."""
    name, step = type(scheduler).__name__, scheduler.timesteps[index]
    flow, edm = name.startswith("Flow"), name.startswith("EDM")
    if hasattr(scheduler, "set_begin_index"):
        scheduler.set_begin_index(index)
    scaled = u if flow else scheduler.scale_model_input(u, step)
    output = call(scaled, step.expand(len(u)))
    if not (flow or edm):
        sigma = (1 - scheduler.alphas_cumprod[int(step)].double()).sqrt()
    else:
        sigma = scheduler.sigmas[index].double()
    if hasattr(scheduler, "convert_model_output"):
        scheduler._init_step_index(step)
        denoised = scheduler.convert_model_output(output, sample=u)
        if name.startswith("DEIS"):  # which turns it back into noise
            denoised = (u - sigma * denoised) / (1 - sigma**2).sqrt()
    elif flow or name.startswith(("PNDM", "TCD")):  # these give only a first-order step
        found = scheduler.step(output, step, u, **({"eta": 0} if "TCD" in name else {})).prev_sample
        later = scheduler.sigmas[index + 1] if flow else None
        if not flow:
            kept = scheduler.alphas_cumprod[scheduler.timesteps[index + 1]].double()
            later = (1 - kept).sqrt()
        alpha, then = ((1 - s if flow else (1 - s**2).sqrt()) for s in (sigma, later))
        denoised = (found - later / sigma * u) / (then - later / sigma * alpha)
    else:
        denoised = scheduler.step(output, step, *[u] * (3 if "RePaint" in name else 1))
        denoised = denoised.denoised if "LCM" in name else denoised.pred_original_sample
    return sigma, u if edm else scaled, denoised


CLIPPING = ["DDIM", "DDIMParallel", "DDPMParallel", "HeunDiscrete", "LCM", "RePaint", "UnCLIP"]
OTHERS = """
    CogVideoXDDIM DEISMultistep DPMSolverMultistep DPMSolverSinglestep EulerAncestralDiscrete
    EulerDiscrete KDPM2AncestralDiscrete KDPM2Discrete LMSDiscrete SASolver TCD UniPCMultistep
    DPMSolverMultistepInverse
"""
SCHEDULERS = [
    *((name, {"clip_sample": True}) for name in CLIPPING + OTHERS.split()),
    ("LCM", {"timestep_scaling": 20.0}),
    ("PNDM", {"skip_prk_steps": True}),
    ("EulerDiscrete", {"thresholding": True}),
    ("EulerDiscrete", {"rescale_betas_zero_snr": True, "prediction_type": "v_prediction"}),
    ("DDPM", {"num_train_timesteps": 4000, "prediction_type": "v_prediction"}),
    ("FlowMatchEulerDiscrete", {}),
    ("FlowMatchEulerDiscrete", {"shift": 3.0, "use_karras_sigmas": True}),
    ("FlowMatchHeunDiscrete", {"shift": 0.5}),
    ("EDMEuler", {}),
    ("EDMEuler", {"prediction_type": "v_prediction", "sigma_data": 1.0, "sigma_max": 30}),
    ("EDMDPMSolverMultistep", {"sigma_schedule": "exponential"}),
]


@pytest.mark.parametrize(("name", "config"), SCHEDULERS)
@torch.no_grad()
def test_each_scheduler_agrees_with_its_own_step(diffusers, name, config):
    unet, kind = tiny_unet(diffusers), getattr(diffusers, f"{name}Scheduler")
    for index in (0, 2) if name != "PNDM" else (0,):
        scheduler = kind.from_config(config)  # which also keeps the settings that it ignores
        net = Network.from_diffusers(unet, scheduler)
        scheduler.set_timesteps(4, *[1, 1] * (name == "RePaint"))
        sigma, u, wanted = own_denoised(scheduler, lambda *a: unet(*a).sample, U, index)
        assert_allclose(net.denoise(u, float(sigma)), wanted, rtol=1e-3, atol=1e-3)
    assert pickle.loads(pickle.dumps(net)).sample(1, steps=2, rng=0).isfinite().all()


@pytest.mark.parametrize("kind", ["DiT", "SD3"])
@torch.no_grad()
def test_transformers(diffusers, kind):
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 2, "attention_head_dim": 4, "num_layers": 1}
    sizes |= {"sample_size": 4, "in_channels": 3}
    if kind == "DiT":
        model = diffusers.DiTTransformer2DModel(**sizes, out_channels=6)
        scheduler, given = diffusers.DDIMScheduler(), {"class_labels": torch.tensor([1, 2])}
    else:
        text = dict.fromkeys(["joint_attention", "caption_projection", "pooled_projection"], 8)
        text = {f"{key}_dim": width for key, width in text.items()}
        model = diffusers.SD3Transformer2DModel(**sizes, **text, out_channels=3)
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
        given = {
            "encoder_hidden_states": torch.randn(2, 5, 8),
            "pooled_projections": torch.randn(2, 8),
        }
    net = Network.from_diffusers(model.eval(), scheduler)
    scheduler.set_timesteps(4)
    sigma, u, wanted = own_denoised(
        scheduler, lambda u, step: model(u, timestep=step, **given).sample[:, :3], U, 1
    )
    assert_allclose(net.denoise(u, sigma.expand(2), **given), wanted, atol=1e-4)
    assert net.tilt(0.05).sample(2, steps=4, rng=0, **given).isfinite().all()


@torch.no_grad()
def test_a_setting_that_was_changed_in_place(diffusers):
    unet, scheduler = tiny_unet(diffusers), diffusers.DDIMScheduler(clip_sample=False)
    scheduler.config.prediction_type = "v_prediction"
    scheduler.set_timesteps(5)
    sigma, u, wanted = own_denoised(scheduler, lambda *a: unet(*a).sample, U)
    assert_allclose(Network.from_diffusers(unet, scheduler).denoise(u, sigma), wanted, atol=1e-5)


def test_an_empty_batch(diffusers):
    net = Network.from_diffusers(tiny_unet(diffusers), diffusers.DDPMScheduler()).tilt(0.1)
    assert net.sample(0, steps=2).shape == net.denoise(U[:0], 0.999).shape == (0, 3, 4, 4)


def test_a_model_in_training_mode_is_evaluated_and_left_so(diffusers):
    unet = tiny_unet(diffusers, dropout=0.5)
    net = Network.from_diffusers(unet, diffusers.DDPMScheduler())
    wanted = net.sample(2, steps=2, rng=0)
    unet.train().conv_in.eval()
    assert torch.equal(net.sample(2, steps=2, rng=0), wanted)
    assert [layer for layer in unet.modules() if not layer.training] == [unet.conv_in]


def test_weights_that_are_stored_in_another_type(diffusers):
    unet, rounded = tiny_unet(diffusers), tiny_unet(diffusers)
    unet.enable_layerwise_casting(torch.float8_e4m3fn, torch.float32)
    rounded.load_state_dict(unet.state_dict())
    found, wanted = (
        Network.from_diffusers(model, diffusers.DDPMScheduler()).sample(2, steps=2, rng=0)
        for model in (unet, rounded)
    )
    assert torch.equal(found, wanted)


def test_weights_that_are_offloaded(diffusers):
    """As accelerate leaves a model: its weights are on no device, and a hook says where it runs."""
    unet, hollow = tiny_unet(diffusers), tiny_unet(diffusers).to("meta")
    hollow._hf_hook, hollow.forward = SimpleNamespace(execution_device="cpu"), unet.forward
    found, wanted = (
        Network.from_diffusers(model, diffusers.DDPMScheduler()).sample(2, steps=2, rng=0)
        for model in (hollow, unet)
    )
    assert torch.equal(found, wanted)


def test_a_diffusers_model_keeps_its_conditions_and_type(diffusers):
    unet = tiny_unet(diffusers, num_class_embeds=2).to(torch.bfloat16)
    net = Network.from_diffusers(unet, diffusers.EulerDiscreteScheduler(), clip=(-1, 1))
    first, second = (net.sample(1, steps=2, rng=0, class_labels=torch.tensor([k])) for k in (0, 1))
    assert first.dtype == torch.bfloat16 and not torch.equal(first, second)


def test_the_example_steers_a_model_from_a_folder(diffusers, example, tmp_path):
    diffusers.DDPMPipeline(tiny_unet(diffusers), diffusers.DDPMScheduler()).save_pretrained(
        tmp_path
    )
    plot = tmp_path / "rows.png"
    arguments = [str(tmp_path), "--images", "2", "--steps", "2", "--plot", str(plot)]
    example("steer_images").main(arguments)
    assert plot.exists()


def test_what_is_not_supported(diffusers):
    unet, ddpm = tiny_unet(diffusers), diffusers.DDPMScheduler
    for model, scheduler, message in [
        (unet, diffusers.ScoreSdeVeScheduler(), "ScoreSdeVeScheduler is not supported"),
        (unet, diffusers.FlowMatchEulerDiscreteScheduler(invert_sigmas=True), "invert_sigmas"),
        (unet, diffusers.DPMSolverMultistepScheduler(use_flow_sigmas=True), "use_flow_sigmas"),
        (unet, diffusers.EulerDiscreteScheduler(timestep_type="continuous"), "timestep_type"),
        (unet, diffusers.LCMScheduler(timestep_scaling=0.1), "timestep_scaling"),
        (unet, diffusers.EDMEulerScheduler(prediction_type="sample"), "prediction_type"),
        (unet, diffusers.EDMDPMSolverMultistepScheduler(thresholding=True), "thresholding"),
        (unet, ddpm(trained_betas=[0.1, -0.05, 0.2, 0.2]), "must rise"),
        (unet, ddpm(prediction_type="flow_prediction"), "prediction_type"),
        (unet, ddpm(thresholding=True), "thresholding"),
        (torch.nn.Identity(), ddpm(), "Identity is not supported"),
        (tiny_unet(diffusers, time_embedding_type="fourier"), ddpm(), "time_embedding_type"),
        (tiny_unet(diffusers, in_channels=7), ddpm(), "takes 7 channels"),
    ]:
        with pytest.raises(ValueError, match=message):
            Network.from_diffusers(model, scheduler)
