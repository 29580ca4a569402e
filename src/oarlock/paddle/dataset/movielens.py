"""A million film ratings from MovieLens, with what is known of each viewer and film."""

from __future__ import annotations

import functools
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..reader import Reader
from . import common

URL = "https://dataset.bj.bcebos.com/movielens%2Fml-1m.zip"
MD5 = "c4d9eecfca2ab87c1945afe126590906"

age_table = [1, 18, 25, 35, 45, 50, 56]


class MovieInfo:
    """A film. Its `value` is its number, and those of its categories and of its title's words."""

    def __init__(self, index: int, categories: list[str], title: str, catalogue: Catalogue) -> None:
        self.index, self.categories, self.title, self._catalogue = index, categories, title, catalogue

    def value(self) -> list[Any]:
        """Return the film's number, its categories' numbers and its title's."""
        words, kinds = self._catalogue.title_words, self._catalogue.categories
        return [self.index, [kinds[x] for x in self.categories], [words[x] for x in self.title.lower().split()]]

    def __repr__(self) -> str:
        return f"<MovieInfo id({self.index}), title({self.title}), categories({self.categories})>"


class UserInfo:
    """A viewer. The `value` is a number, 0 for a man or 1 for a woman, a place in `age_table`, and a job."""

    def __init__(self, index: Any, gender: str, age: Any, job_id: Any) -> None:
        self.index, self.is_male, self.job_id = int(index), gender == "M", int(job_id)
        self.age = age_table.index(int(age))

    def value(self) -> list[int]:
        """Return the viewer's number, gender, age group and job."""
        return [self.index, int(not self.is_male), self.age, self.job_id]

    def __repr__(self) -> str:
        gender = "M" if self.is_male else "F"
        return f"<UserInfo id({self.index}), gender({gender}), age({age_table[self.age]}), job({self.job_id})>"


def _numbered(words: Iterable[str]) -> dict[str, int]:
    return {word: number for number, word in enumerate(sorted(set(words)))}


class Catalogue:
    """The viewers and films of an archive."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.users = {int(row[0]): UserInfo(*row[:4]) for row in self._rows("users")}
        self.movies = {
            int(number): MovieInfo(int(number), kinds.split("|"), title.rpartition("(")[0], self)
            for number, title, kinds in self._rows("movies")
        }
        self.categories = _numbered(kind for movie in self.movies.values() for kind in movie.categories)
        self.title_words = _numbered(word for movie in self.movies.values() for word in movie.title.lower().split())

    def _rows(self, table: str) -> Iterator[list[str]]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                lines = archive.read(f"ml-1m/{table}.dat").splitlines()
        except (zipfile.BadZipFile, KeyError):
            raise ValueError(f"{self.path} is not a zip archive with the file ml-1m/{table}.dat.") from None
        return (line.decode("latin-1").split("::") for line in lines if line)

    def ratings(self, is_test: bool, rand_seed: int, test_ratio: float) -> Iterator[list[Any]]:
        """Yield a viewer's values, a film's, and the stars as a number from -3 to 5."""
        draw = np.random.RandomState(rand_seed).random_sample
        for user, movie, stars, _ in self._rows("ratings"):
            if (draw() < test_ratio) == is_test:
                yield [*self.users[int(user)].value(), *self.movies[int(movie)].value(), [float(stars) * 2 - 5]]


_read = functools.lru_cache(1)(Catalogue)


def locate(data_file: common.File | None = None, download: bool = True) -> str:
    """Return the archive's path."""
    return common.locate("movielens", download, (data_file, URL, MD5))[0]


def train(rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    """Return a reader of the ratings that are not held out."""
    return functools.partial(_read(locate()).ratings, False, rand_seed, test_ratio)


def test(rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    """Return a reader of a random share of the ratings."""
    return functools.partial(_read(locate()).ratings, True, rand_seed, test_ratio)


def user_info() -> dict[int, UserInfo]:
    """Return the viewers by number."""
    return _read(locate()).users


def movie_info() -> dict[int, MovieInfo]:
    """Return the films by number."""
    return _read(locate()).movies


def movie_categories() -> dict[str, int]:
    """Number the categories, in alphabetical order."""
    return _read(locate()).categories


def get_movie_title_dict() -> dict[str, int]:
    """Number the words of all titles, in alphabetical order."""
    return _read(locate()).title_words


def max_user_id() -> int:
    """Return the largest number of a viewer."""
    return max(user_info())


def max_movie_id() -> int:
    """Return the largest number of a film."""
    return max(movie_info())


def max_job_id() -> int:
    """Return the largest number of a job."""
    return max(user.job_id for user in user_info().values())
