"""Fill the reference of the registration, from the pydantic models that validate one.

A line such as `::: keys ClaimSpec claim` is replaced by an entry for each key of that model. The
last word starts the entries' anchors, as in "#claim.must_hold". A key's type and default come from
its field, and its meaning from the `Attributes` section of the class's docstring.

Many tables inherit keys. Each key is written out only where the page first meets it, and a later
table links back to it.
"""

import functools
import inspect
import json
import re
import types
import typing

import griffe

import layerclaims.methods.registry  # noqa: F401  This defines every table.
from layerclaims._schema import ColumnName, Section
from layerclaims.claims.registration.levels import MODEL_LEVELS, Level
from layerclaims.methods.interventions.places import Places, SinglePlace
from layerclaims.methods.interventions.spec import MetricName, ScoredSpec, UserFunction
from layerclaims.models.layers import Layers, Position

DIRECTIVE = re.compile(r"^::: keys (\w+) (\S+)$", re.MULTILINE)
NOT_KEYS = ("spec",)  # An experiment's spec is spread over its table, and has no key of its own.
LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def alternatives(words):
    words = list(dict.fromkeys(words))
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} or {words[-1]}"


def choices(values):
    return alternatives(f"`{json.dumps(value)}`" for value in values)


PLAIN_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    Level: choices(MODEL_LEVELS),
}
METRIC = typing.get_type_hints(ScoredSpec, include_extras=True)["metric"]
# The page explains each of these types once, or they would be unclear if they were written out.
NAMED_TYPES = [
    (Position, "[position](#positions)"),
    (Layers, "[window of layers](#windows-of-layers)"),
    (Places, "[place](#places), or a list or table of places"),
    (SinglePlace, "[place](#places)"),
    (ColumnName, "[column](#columns)"),
    (UserFunction, "[function](#functions)"),
    (METRIC, f"{choices(typing.get_args(MetricName))}, or a [function](#functions)"),
]


def subclasses(base):
    """List every class that derives from a base, at any depth."""
    classes = []
    for child in base.__subclasses__():
        classes += [child, *subclasses(child)]
    return classes


def keys_of(table):
    return [key for key in table.model_fields if key not in NOT_KEYS]


@functools.cache
def descriptions(table):
    """Map each name in the `Attributes` section of a class's own docstring to its description."""
    for section in griffe.Docstring(table.__doc__ or "").parse("numpy", warnings=False):
        if section.kind is griffe.DocstringSectionKind.attributes:
            return {attribute.name: attribute.description for attribute in section.value}
    return {}


def owner_of(table, key):
    """Find the nearest class that declares a key of a table, or that describes it anew."""
    for base in table.__mro__:
        if key in inspect.get_annotations(base) or key in descriptions(base):
            return base
    raise KeyError(key)


def description_of(table, key):
    owner = owner_of(table, key)
    if not descriptions(owner).get(key):
        raise ValueError(
            f"The key `{key}` has no description. Add one under `Attributes` in the docstring of "
            f"{owner.__module__}.{owner.__name__}, with the text on the line below the key's name."
        )
    return descriptions(owner)[key]


def is_form_of(annotation, named_type):
    """Tell whether an annotation is a named type, perhaps with more metadata after its own."""
    if typing.get_origin(annotation) is typing.get_origin(named_type) is typing.Annotated:
        named_parts = typing.get_args(named_type)
        return typing.get_args(annotation)[: len(named_parts)] == named_parts
    return annotation == named_type


def limits_in_words(metadata):
    limits = []
    for annotation in metadata:
        for constraint in getattr(annotation, "metadata", []):  # that of a `Field`
            for name, words in LIMITS.items():
                if hasattr(constraint, name):
                    limits.append(f"{words} {getattr(constraint, name):,}")
    return f" ({', '.join(limits)})" if limits else ""


def plural(type_words):
    """Turn "list of strings or table" into "lists of strings or tables"."""
    return re.sub(r"(?:^|(?<= or ))(\[?[a-z]+)", r"\1s", type_words)


def type_in_words(annotation, table_anchors):
    """Describe a type in TOML's terms. `table_anchors` says where the page has each table."""
    for named_type, words in NAMED_TYPES:
        if is_form_of(annotation, named_type):
            return words
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return type_in_words(arguments[0], table_anchors) + limits_in_words(arguments[1:])
    if origin is typing.Literal:
        return choices(arguments)
    if origin in (typing.Union, types.UnionType):
        members = tuple(member for member in arguments if member is not types.NoneType)
        if members == typing.get_args(ColumnName):
            return type_in_words(ColumnName, table_anchors)
        return " or ".join(
            dict.fromkeys(type_in_words(member, table_anchors) for member in members)
        )
    if origin is tuple:
        noun = "list of" if arguments[-1] is Ellipsis else "list of two"
        return f"{noun} {plural(type_in_words(arguments[0], table_anchors))}"
    if origin is dict:
        return f"table of {plural(type_in_words(arguments[1], table_anchors))}"
    if inspect.isclass(annotation) and issubclass(annotation, Section):
        if annotation not in table_anchors:
            raise ValueError(f"registration.md needs a line `::: keys {annotation.__name__} …`.")
        return f"[table](#{table_anchors[annotation]})"
    return PLAIN_TYPES.get(annotation, "value of any type")


def default_in_words(field):
    if field.is_required():
        return "**required**"
    if isinstance(field.default, Section) or field.default in (None, "", (), {}):
        return "optional"
    return f"default `{json.dumps(field.default)}`"


class KeysPage:
    """The page while it is filled in, which remembers the keys that it has already shown."""

    def __init__(self, markdown):
        self.markdown = markdown
        self.tables = {table.__name__: table for table in subclasses(Section)}
        self.table_anchors = {}
        for class_name, prefix in DIRECTIVE.findall(markdown):
            self.table_anchors[self.tables[class_name]] = f"keys-{prefix}"
        self.key_anchors = {}  # by the key and the class that owns it

    def filled(self):
        return DIRECTIVE.sub(lambda match: self.table_section(*match.groups()), self.markdown)

    def table_section(self, class_name, prefix):
        table = self.tables[class_name]
        blocks = [f'<span id="{self.table_anchors[table]}"></span>']
        links = []
        for key in keys_of(table):
            identity = (key, owner_of(table, key))
            if identity in self.key_anchors:
                links.append(f"[`{key}`](#{self.key_anchors[identity]})")
            else:
                self.key_anchors[identity] = f"{prefix}.{key}"
                blocks.append(self.key_entry(table, key, self.key_anchors[identity]))
        if links:
            blocks.append(f"This table also takes {', '.join(links)}.")
        return "\n\n".join(blocks)

    def key_entry(self, table, key, anchor):
        annotation = typing.get_type_hints(table, include_extras=True)[key]
        facts = [
            type_in_words(annotation, self.table_anchors),
            default_in_words(table.model_fields[key]),
        ]
        return (
            f"#### `{key}` {{#{anchor} .entry}}\n\n"
            f"{' · '.join(facts)}\n{{.facts}}\n\n"
            f"{description_of(table, key)}"
        )


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "reference/registration.md":
        return markdown
    return KeysPage(markdown).filled()
