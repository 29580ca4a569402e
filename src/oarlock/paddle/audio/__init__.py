"""Reading and writing sound, and its spectral features."""

from oarlock.paddle.audio import backends, datasets, features, functional
from oarlock.paddle.audio.backends import info, load, save
