"""The names that converted code calls."""

# ruff: noqa: F401
from oarlock.capture.convert.calls import (
    attribute,
    augmenting,
    augmenting_attribute,
    augmenting_item,
    call,
    changing,
    changing_cells,
    changing_item,
    indexed,
)
from oarlock.capture.convert.flow import (
    and_,
    catching,
    collect,
    compare,
    for_,
    for_named,
    generate,
    if_,
    known,
    not_,
    or_,
    raised,
    select,
    truth,
    while_,
)
from oarlock.capture.convert.python_builtins import formatted, interpolated, text
