"""Compiles layers and functions, and saves and loads them as Programs."""

from . import layer, marker
from .decorators import declarative, dygraph_to_static_func, ignore_module, to_static
from .files import SaveLoadConfig, load, save
from .legacy import ProgramTranslator, TracedLayer
from .loaded_layer import TranslatedLayer
from .marker import not_to_static
from .programs import ConcreteProgram, PartialProgramLayer, ProgramCache
from .settings import enable_to_static, in_declarative_mode, in_to_static_mode, set_code_level, set_verbosity
from .static_function import StaticFunction, convert_call, convert_to_static
