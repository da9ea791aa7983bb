"""The flags of `ns-train w2m`, and how they become the settings of a run."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import DisallowNone, arg

from w2m_ns.blind.config import LoopConfig, PolicyName
from w2m_ns.blind.paper import PaperConfig
from w2m_ns.blind.tuning import FAINT_SIZE_FACTOR
from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.reading import BITS, DEFAULT_BITS
from w2m_ns.publish.options import EmbedConfig
from w2m_ns.scene.config import MAX_SIDE, FitConfig


def _unless_set(default: object) -> Any:
    return arg(help_behavior_hint=f"(default: {default})")


@dataclass
class Flags:
    """None means "as in the checkpoint that is resumed, or else the default"."""

    message: Annotated[DisallowNone[str | None], _unless_set("a generated id")] = None
    """The text that the mark stands for, such as the owner or the recipient."""
    message_bits: str | None = None
    """A string of 0 and 1 to embed in place of a text; `w2m verify` reads it back."""
    name: Annotated[DisallowNone[str | None], _unless_set("the dataset's")] = None
    """The asset's name, for the record and its reports."""
    owner: DisallowNone[str | None] = None
    """Who owns it, likewise."""
    bits: Annotated[int | None, _unless_set(f"{DEFAULT_BITS}; w2m-paper, 48")] = None
    """The blind mark's length: 32, 48, 64 or 128. 16 is for comparisons and proves nothing."""
    key_file: Annotated[Path | None, _unless_set("~/.config/w2m/key, made on first use")] = None
    """The secret key's file."""
    psnr: Annotated[float | None, _unless_set("chosen for the scene")] = None
    """The quality to keep with both marks, in dB against the unmarked scene on covered pixels. Lower is stronger."""
    policy: Annotated[PolicyName | None, _unless_set(LoopConfig.policy)] = None
    """How anchors share the mark: a2c learns it, uniform is the control, and the others are baselines."""
    decoder: Annotated[Literal["keyed", "hidden"] | None, _unless_set("keyed")] = None
    """W2M's keyed reader, or a HiDDeN network from --decoder-file."""
    decoder_file: Path | None = None
    """The weights for --decoder hidden."""
    mark_steps: Annotated[int | None, _unless_set(f"{LoopConfig.steps}; w2m-paper, {PaperConfig.steps}")] = None
    """Steps of stage two, which marks it."""
    mark_size: Annotated[int | None, _unless_set(LoopConfig.size)] = None
    """The size in pixels at which the mark is written and read, as the root of width times height."""
    calibration_views: Annotated[int | None, _unless_set("as for `w2m embed`")] = None
    """Renders used to fit the reader to the scene."""

    fit_steps: Annotated[int | None, _unless_set("chosen for the method, the device and the photos")] = None
    """Steps of stage one, which fits the scene."""
    downscale_factor: Annotated[float | None, _unless_set(f"1, or what leaves {MAX_SIDE} px")] = None
    """Photos are fitted at their size divided by this."""
    sh_degree: Annotated[int | None, _unless_set("chosen for the method and the device")] = None
    """The degree of view-dependent colour, 0 to 3."""
    max_anchors: Annotated[int | None, _unless_set("chosen for the method, the device and the photos")] = None
    """The most anchors to end with. Each has two Gaussians."""
    densify_threshold: Annotated[float | None, _unless_set("chosen for the method and the device")] = None
    """Anchors grow where a Gaussian's mean absgrad is higher, like splatfacto's densify-grad-thresh."""
    densify_until: Annotated[float | None, _unless_set(FitConfig.densify_until)] = None
    """The share of the fit's steps in which anchors are grown and pruned."""
    prune_opacity: Annotated[float | None, _unless_set(FitConfig.prune_opacity)] = None
    """An anchor whose Gaussians are all fainter is pruned, like splatfacto's cull-alpha-thresh."""
    offset_lr: Annotated[float | None, _unless_set(FitConfig.offset_lr)] = None
    """The learning rate of positions, in units of the anchor's voxel."""
    scale_lr: Annotated[float | None, _unless_set(FitConfig.scale_lr)] = None
    """That of the anchors' log scales."""
    rotation_lr: Annotated[float | None, _unless_set(FitConfig.rotation_lr)] = None
    """That of their quaternions."""
    opacity_lr: Annotated[float | None, _unless_set(FitConfig.opacity_lr)] = None
    """That of their opacity logits."""
    colour_lr: Annotated[float | None, _unless_set(FitConfig.colour_lr)] = None
    """That of base colours."""
    feature_lr: Annotated[float | None, _unless_set(FitConfig.feature_lr)] = None
    """That of the features, from which the heads vary each Gaussian."""
    optimize_cameras: Annotated[DisallowNone[bool | None], _unless_set(FitConfig.optimize_cameras)] = None
    """Refine each photo's pose. The scene keeps the dataset's coordinates."""
    correct_exposure: Annotated[DisallowNone[bool | None], _unless_set(FitConfig.correct_exposure)] = None
    """Allow each photo its own exposure and white balance. The export has their average."""


_FIT_FLAGS = {"fit_steps": "steps"} | {each.name: each.name for each in fields(FitConfig) if hasattr(Flags, each.name)}
"""The field of `FitConfig` that each flag sets."""
_EARLY_ANCHORS = {"cpu": 36_000, "cuda": 160_000}
"""The budgets of checkpoints before version 3, which do not state theirs."""


@dataclass(frozen=True)
class Settings:
    """Every choice made. A change to `MARK_FIELDS` starts stage two afresh."""

    message: Message
    bits: int
    key_file: Path
    psnr: float | None
    policy: PolicyName
    decoder_file: Path | None
    fit: FitConfig
    mark_steps: int
    downscale_factor: float
    mark_size: int
    calibration_views: int | None
    seed: int
    name: str | None = None
    owner: str | None = None
    paper: bool = False
    """Stage two is the paper's algorithm as written."""

    MARK_FIELDS = ("message", "bits", "psnr", "policy", "mark_steps", "mark_size", "calibration_views")

    def embed_config(self) -> EmbedConfig:
        shared = {each.name: getattr(self, each.name) for each in fields(EmbedConfig) if hasattr(self, each.name)}
        return EmbedConfig(steps=self.mark_steps, size=self.mark_size, **shared)

    def paper_config(self) -> PaperConfig:
        return PaperConfig(self.mark_steps, constant=0.5 if self.policy == "uniform" else None, seed=self.seed)

    def same_mark(self, other: Settings) -> bool:
        same_kind = (self.decoder_file is None) == (other.decoder_file is None)
        return same_kind and all(getattr(self, name) == getattr(other, name) for name in self.MARK_FIELDS)

    def changed_fit_flags(self, other: Settings) -> list[str]:
        ours, theirs = self.stored(), other.stored()
        return [flag for flag in ("downscale_factor", *_FIT_FLAGS) if ours[flag] != theirs[flag]]

    def stored(self) -> dict[str, Any]:
        """As plain values, named like the flags."""
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "fit"}
        values |= {flag: getattr(self.fit, name) for flag, name in _FIT_FLAGS.items()}
        return values | {
            "message": None if self.message.literal else self.message.text,
            "message_bits": self.message.text if self.message.literal else None,
            "key_file": str(self.key_file),
            "decoder": "hidden" if self.decoder_file else "keyed",
            "decoder_file": str(self.decoder_file) if self.decoder_file else None,
        }

    @staticmethod
    def restored(stored: dict[str, Any], device: str = "cpu") -> Settings:
        """Before version 3, checkpoints have only the fit's steps and SH degree: the rest were the defaults."""
        fit = {name: stored[flag] for flag, name in _FIT_FLAGS.items() if flag in stored}
        converted: dict[str, Any] = {
            "fit": replace(FitConfig(max_anchors=_EARLY_ANCHORS[device]), **fit),
            "message": Message(stored["message"] or stored["message_bits"], literal=not stored["message"]),
            "key_file": Path(stored["key_file"]),
            "decoder_file": Path(stored["decoder_file"]) if stored["decoder_file"] else None,
        }
        names = {field.name for field in fields(Settings)}
        return Settings(**{name: value for name, value in (stored | converted).items() if name in names})


def defaults(key_file: Path, fit: FitConfig, downscale_factor: float, seed: int) -> Settings:
    mark = LoopConfig()
    return Settings(
        message=Message.generate(),
        bits=DEFAULT_BITS,
        key_file=key_file,
        psnr=mark.psnr,
        policy=mark.policy,
        decoder_file=None,
        fit=fit,
        mark_steps=mark.steps,
        downscale_factor=downscale_factor,
        mark_size=mark.size,
        calibration_views=None,
        seed=seed,
    )


def paper_defaults(usual: Settings) -> Settings:
    """The paper's 48 bits, and one of its epochs. A faint mark's larger working size is undone."""
    size = round(usual.mark_size / FAINT_SIZE_FACTOR)
    return replace(usual, paper=True, bits=48, mark_steps=PaperConfig.steps, mark_size=size)


def resolve(flags: Flags, base: Settings, total_steps: int | None = None, fitted: bool = False) -> Settings:
    """`base` with the flags that were given. The stages share `total_steps`; a `fitted` scene keeps its share."""
    given = {field.name: value for field in fields(Flags) if (value := getattr(flags, field.name)) is not None}
    if "message" in given and "message_bits" in given:
        raise W2MError("Give --message or --message-bits, not both.")
    if "message" in given:
        given["message"] = Message(given["message"])
    if "message_bits" in given:
        given["message"] = Message(given.pop("message_bits"), literal=True)
        given.setdefault("bits", len(given["message"].text))
    for name in given.keys() & {"key_file", "decoder_file"}:
        given[name] = given[name].expanduser().absolute()

    decoder = given.pop("decoder", "hidden" if base.decoder_file else "keyed")
    if decoder == "keyed" and given.setdefault("decoder_file", None):
        raise W2MError("--decoder-file is used only with --decoder hidden.")
    fit = replace(base.fit, **{name: given[flag] for flag, name in _FIT_FLAGS.items() if flag in given})
    settings = replace(base, fit=fit, **{name: value for name, value in given.items() if name not in _FIT_FLAGS})
    if decoder == "hidden":
        settings = _with_decoder_bits(settings, given.get("bits"))
    if total_steps is not None:
        settings = _sharing(
            settings, total_steps, fit_fixed=fitted or "fit_steps" in given, mark_fixed="mark_steps" in given
        )
    _check(settings)
    return settings


def _with_decoder_bits(settings: Settings, asked: int | None) -> Settings:
    from w2m_ns.blind.decoders.hidden import HiddenDecoder

    if settings.decoder_file is None:
        raise W2MError("--decoder hidden needs --decoder-file.")
    bits = HiddenDecoder.load(settings.decoder_file, settings.mark_size).bits
    if asked not in (None, bits):
        raise W2MError(f"The decoder {settings.decoder_file} holds {bits} bits, not {asked}.")
    return replace(settings, bits=bits)


def _sharing(settings: Settings, total: int, fit_fixed: bool, mark_fixed: bool) -> Settings:
    """Stage two gets no more than it would by default, and at most half, since a longer run is for a better fit."""
    mark = total - settings.fit.steps if fit_fixed and not mark_fixed else settings.mark_steps
    if not fit_fixed and not mark_fixed:
        mark = min(mark, total // 2)
    fit = settings.fit.steps if fit_fixed else total - mark
    if fit + mark != total or min(fit, mark) < 1:
        raise W2MError(
            f"--max-num-iterations {total} counts both stages, which need {max(fit, 1)} + {max(mark, 1)} steps."
        )
    return replace(settings, fit=replace(settings.fit, steps=fit), mark_steps=mark)


def _check(settings: Settings) -> None:
    if settings.bits not in BITS:
        raise W2MError(f"A mark has {', '.join(map(str, BITS[:-1]))} or {BITS[-1]} bits, not {settings.bits}.")
    settings.message.check(settings.bits)
    settings.embed_config().check()
    settings.fit.check()
    if settings.paper and (settings.psnr is not None or settings.policy not in ("a2c", "uniform")):
        raise W2MError("The paper's loss has fixed weights: w2m-paper takes no --psnr, and --policy a2c or uniform.")
    limits = {"downscale_factor": (1, 100), "calibration_views": (8, 4096)}
    for name, (low, high) in limits.items():
        if (value := getattr(settings, name)) is not None and not low <= value <= high:
            raise W2MError(f"--{name.replace('_', '-')} must be from {low} to {high}, not {value}.")
