"""Public datasets as readers: functions that return an iterator of samples."""

from . import cifar, common, imdb, imikolov, mnist, uci_housing
