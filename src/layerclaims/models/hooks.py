"""Attach a function to a module's input or output, seen as a table with a row for each token."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

from layerclaims.models.block_parts import first_output
from layerclaims.models.network import first_input

Change = Callable[[Tensor], Tensor]  # of states with the shape (tokens, width)


class HookError(RuntimeError):
    """A hook did not fire exactly once in a forward pass."""


class Location(NamedTuple):
    """Where the states of a site are in one block.

    Attributes
    ----------
    side : The module's "input", its "output", or its "gain", which is the output less the input.
    columns : The site's columns, if the module's tensor holds other sites too.
    """

    module: nn.Module
    side: Literal["input", "output", "gain"]
    columns: list[int] | None = None


def with_first_output(output: Any, states: Tensor) -> Any:
    """Replace the states among what a module returns."""
    return (states, *output[1:]) if isinstance(output, tuple | list) else states


@contextmanager
def hooked(location: Location, change: Change) -> Iterator[None]:
    """Pass a location's states through `change`, in the one forward pass within the context.

    `change` must not alter its argument. Hooks on one module run in the order of their contexts.
    """
    calls = 0
    module_inputs: list[Tensor] = []

    def changed(tensor: Tensor) -> Tensor:
        nonlocal calls
        calls += 1
        states = tensor.reshape(-1, tensor.shape[-1])
        if location.columns is None:
            new_states = change(states)
        else:
            new_states = states.clone()
            new_states[:, location.columns] = change(states[:, location.columns])
        return new_states.view(tensor.shape)

    def change_input(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        states = changed(first_input(args, kwargs))
        if args:
            return (states, *args[1:]), kwargs
        return args, kwargs | {"x" if "x" in kwargs else "hidden_states": states}

    def change_output(_: nn.Module, args: Any, output: Any) -> Any:
        return with_first_output(output, changed(first_output(output)))

    def remember_input(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        module_inputs.append(first_input(args, kwargs).clone())

    def change_gain(_: nn.Module, args: Any, output: Any) -> Any:
        states = first_output(output)
        gain = states.float() - module_inputs[-1].to(states.device).float()
        # Adding only the difference leaves the stream exactly as it was where nothing changes.
        new_states = states.float() + (changed(gain) - gain)
        return with_first_output(output, new_states.to(states.dtype))

    module = location.module
    with ExitStack() as hooks:
        if location.side == "input":
            hooks.enter_context(module.register_forward_pre_hook(change_input, with_kwargs=True))
        elif location.side == "output":
            hooks.enter_context(module.register_forward_hook(change_output))
        else:
            hooks.enter_context(module.register_forward_pre_hook(remember_input, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(change_gain))
        yield
    if calls != 1:
        raise HookError(f"a hook on {type(module).__name__} fired {calls} times in one pass")
