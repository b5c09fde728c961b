"""`load`, and the other ways in which a notebook may name a model.

torch is imported only once a model is asked for, so that the public signatures do not need it.
"""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, get_args

from layerclaims._progress import Reporter
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.models.request import Dtype

if TYPE_CHECKING:
    from torch.nn import Module
    from transformers import PreTrainedTokenizerBase

    from layerclaims.models.loader import ModelLoader


class LoadedModel:
    """A model that is loaded and checked once, and that every function accepts. `load` makes one.

    It remembers its id and revision, so its results are cached and can be registered. If you change
    the weights of its `model`, add a hook to it, or change its `tokenizer`, it is from then on
    treated as a `(model, tokenizer)` pair is: nothing is cached, and nothing can be registered.

    Attributes
    ----------
    name
        The Hub id or the folder.
    revision
        The commit, or the digest of the folder.
    dtype
        The precision in which the weights are held.
    device
        Where the weights are held.
    blocks
        The number of transformer blocks.
    width
        The width of the residual stream.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = lc.load("distilbert/distilgpt2")
    >>> model.blocks, model.width, model.dtype
    (6, 768, 'float32')
    """

    def __init__(self, loader: "ModelLoader") -> None:
        self._loader = loader
        self._hooked = loader.load_all(Reporter(loader.name).say)
        self._state_when_shown: object = None
        self.name = loader.name
        self.revision = loader.checkpoint.source.revision
        self.dtype = loader.checkpoint.source.dtype
        self.device = str(loader.device)
        self.blocks = self._hooked.network.depth
        self.width = (loader.checkpoint.shape() or (0, 0))[1]

    @property
    def _torch_model(self) -> "Module":
        hooked = self._hooked
        model: Module = hooked.network.model if hooked.model is None else hooked.model
        return model

    def _state(self) -> object:
        from layerclaims.models.changes import state_of

        return state_of(self._torch_model, self._loader.checkpoint.tokenizer)

    def _watch_for_changes(self) -> None:
        """Summarise the model when the user first gets hold of it, and so could change it."""
        if self._state_when_shown is None:
            self._state_when_shown = self._state()

    @property
    def model(self) -> "Module":
        """The transformers model, with its language-model head if it has one."""
        self._watch_for_changes()
        return self._torch_model

    @property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The model's own tokenizer."""
        self._watch_for_changes()
        return self._loader.checkpoint.tokenizer

    def _is_unchanged(self) -> bool:
        return self._state_when_shown is None or self._state_when_shown == self._state()

    def __repr__(self) -> str:
        return f"<LoadedModel {self.name}: {self.blocks} blocks in {self.dtype} on {self.device}>"


ModelAndTokenizer: TypeAlias = tuple[object, object]
AnyModel: TypeAlias = str | os.PathLike[str] | LoadedModel | ModelAndTokenizer


def running(model: AnyModel | None = None) -> AbstractContextManager[None]:
    """Return the context within which a model may run. This imports torch, which is slow."""
    try:
        from layerclaims.models import loader, settings  # noqa: F401
    except ModuleNotFoundError as error:
        raise LayerclaimsError(
            f"Extraction needs {error.name}, which is in the `extract` extra. Install layerclaims "
            'again with it: `pip install ".[extract]"` in its checkout.'
        ) from error
    if isinstance(model, LoadedModel):
        return settings.in_force(model._torch_model)
    if isinstance(model, tuple | list) and model:
        return settings.in_force(model[0])
    return settings.in_force()


def _named_loader(
    name: str | os.PathLike[str],
    dtype: Dtype | None,
    device: str | None,
    revision: str | None = None,
    max_memory: int | None = None,
    allow_pickle: bool = False,
) -> "ModelLoader":
    """Make a loader for a folder, or for a Hub id that may end in "@revision"."""
    from layerclaims.models.loader import ModelLoader
    from layerclaims.models.loading import Checkpoint
    from layerclaims.models.sources import Source

    location = os.fspath(name)
    if not Path(location).is_dir():
        location, _, written_revision = location.partition("@")
        if written_revision and revision not in (None, written_revision):
            raise LayerclaimsError(
                f"{name} names one revision, and `revision` is {revision!r}. Keep one of them."
            )
        revision = written_revision or revision
    elif revision is not None:
        raise LayerclaimsError(
            f"{location} is a folder, so it has no revisions. Remove `revision`."
        )
    source = Source(
        location,
        revision,
        dtype=dtype or "float32",
        device=None if device is None else str(device),
        max_memory=max_memory,
        allow_pickle=allow_pickle,
    )
    return ModelLoader(Checkpoint(source))


def loader_for(model: AnyModel, dtype: Dtype | None, device: str | None) -> "ModelLoader":
    """Find the weights that a notebook's `model` stands for. Call this within `running`."""
    from layerclaims.models.loader import ModelLoader
    from layerclaims.models.loading import InMemory
    from layerclaims.models.settings import in_evaluation_mode

    if isinstance(model, str | os.PathLike):
        return _named_loader(model, dtype, device)
    is_pair = isinstance(model, tuple | list) and len(model) == 2
    if not (is_pair or isinstance(model, LoadedModel)):
        raise LayerclaimsError(
            "The model must be a Hub id, a folder, what `load` returns, or (model, tokenizer)."
        )
    if dtype or device:
        raise LayerclaimsError(
            "A loaded model is run where it is and as it is. Remove `dtype` and `device`, or give "
            "them to `load`."
        )
    if not isinstance(model, LoadedModel):
        return ModelLoader(InMemory(*model))
    if not model._is_unchanged():
        return ModelLoader(InMemory(model.model, model.tokenizer))
    in_evaluation_mode(model._torch_model)
    return model._loader


def load(
    name: str | os.PathLike[str],
    *,
    revision: str | None = None,
    dtype: Dtype = "float32",
    device: str | None = None,
    max_memory: float | None = None,
    allow_pickle: bool = False,
) -> LoadedModel:
    """Load a model once, for any number of calls.

    Every function also takes a model's name, but then loads the weights again whenever the cache
    lacks a result.

    Parameters
    ----------
    name
        A Hub id, such as "openai-community/gpt2", or a folder that `save_pretrained` wrote.
    revision
        A branch, a tag or a commit on the Hub. The default is the main branch.
    dtype
        "float32", whatever the checkpoint holds; or "bfloat16" or "float16", which halve the
        memory. The final norm and the head still run in float32.
    device
        A device such as "cpu" or "cuda:1". The default is CUDA, then MPS, then the CPU.
    max_memory
        The gigabytes of weights that the device may hold. The rest are offloaded to the CPU and
        then to disk. The default is 80% of the device's free memory.
    allow_pickle
        Whether to load a checkpoint that has only `.bin` weights. Unpickling can run code, so pass
        True only for a file that you trust.

    Returns
    -------
    LoadedModel
        The model with its tokenizer, for `read`, `intervene` and the other functions.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = lc.load("distilbert/distilgpt2")
    >>> lc.read(model, ["A short text.", "Another one."], layers=[0, -1]).shape
    (2, 2, 768)
    """
    if not isinstance(name, str | os.PathLike):
        raise LayerclaimsError(
            f"`load` takes a Hub id or a folder, but got a {type(name).__name__}. To use a model "
            "that you loaded yourself, pass (model, tokenizer) to the other functions."
        )
    dtype_name = str(dtype).removeprefix("torch.")
    dtypes: dict[str, Dtype] = {known: known for known in get_args(Dtype)}
    if dtype_name not in dtypes:
        raise LayerclaimsError(f"{unknown('dtype', dtype_name, dtypes)}.")
    if max_memory is not None and not max_memory > 0:
        raise LayerclaimsError(f"`max_memory` is {max_memory}. Give a number of gigabytes above 0.")
    memory_bytes = None if max_memory is None else int(max_memory * 1e9)
    with running():
        loader = _named_loader(
            name, dtypes[dtype_name], device, revision, memory_bytes, allow_pickle
        )
        _ = loader.checkpoint.tokenizer  # A folder without one is refused now, and not later.
        return LoadedModel(loader)
