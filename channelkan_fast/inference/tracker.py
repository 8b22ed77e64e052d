"""`Tracker`: the users of a cell, who come, go and sound on their own schedules."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.checkpoint import DEFAULT_MODEL, Checkpoint
from ..core.doppler_config import MAX_AHEAD
from ..core.errors import InputError
from ..core.limits import MAX_HORIZON, checked_size
from ..core.paths import PathLike
from ..core.shapes import check_snapshot
from .engines import make_engine
from .engines.tracking import Forecast, tracking
from .lock import ForkSafeLock
from .predictor import make_plan
from .window import Window

if TYPE_CHECKING:
    import torch

    from ..models.base import Model


@dataclass
class _Track:
    """One user between two soundings."""

    shape: tuple[int, ...]
    like: Any  # an empty array of the caller's kind
    window: Window
    band: np.ndarray | None = None  # the subcarriers that the last sounding covered
    states: Sequence[Any] | None = None  # the fit, once a prediction has needed it


class Tracker:
    """Keeps each user's latest soundings, and predicts any users at any instants in one call.

    `period` is the time between two soundings of a user, in seconds. The next arguments are
    `Predictor`'s, and the model must be a DopplerKAN. A call that raises changes nothing.

    >>> tracker = Tracker(period=5e-3)
    >>> tracker.update("ue-7", np.ones((8, 24), np.complex64), time=0.120)
    >>> tracker.predict(["ue-7"], times=[0.1205, 0.121]).channel.shape
    (1, 8, 2, 24)
    """

    def __init__(
        self,
        period: float,
        model: "Model | Checkpoint | PathLike" = DEFAULT_MODEL,
        device: "str | torch.device" = "cpu",
        precision: str = "fp32",
        backend: str = "auto",
        *,
        max_users: int = 4_096,
    ) -> None:
        self._period = _seconds("period", period)
        if self._period <= 0:
            raise InputError(f"period must be above 0 seconds, not {period}")
        self._max_users = checked_size("max_users", max_users, 2**31 - 1)
        self._plan, self._where = make_plan(model, None, precision), (device, backend)
        self._tracks: dict[Hashable, _Track] = {}
        self._start()

    def _start(self) -> None:
        self._engine = tracking(make_engine(self._plan, *self._where), self._plan, "Tracker")
        self._lock = ForkSafeLock()

    def __getstate__(self) -> dict[str, Any]:
        """An engine and its fits belong to one process, so a copy makes its own."""
        engine, host = self._engine, np.empty(0, np.complex64)
        tracks = self._converted(lambda sounding: engine.hand_back(sounding, host))
        return vars(self) | {"_engine": None, "_lock": None, "_tracks": tracks}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()
        self._tracks = self._converted(lambda array: self._engine.keep(self._engine.adopt(array)))

    def _converted(self, convert: Callable[[Any], Any]) -> dict[Hashable, _Track]:
        tracks = {}
        for user, track in self._tracks.copy().items():
            soundings = {age: convert(each) for age, each in track.window.soundings.items()}
            window = replace(track.window, soundings=soundings)
            tracks[user] = replace(track, window=window, states=None)
        return tracks

    def __len__(self) -> int:
        return len(self._tracks)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._tracks.copy())

    def __contains__(self, user: Hashable) -> bool:
        return user in self._tracks

    def update(self, user: Hashable, sounding: Any, time: float) -> None:
        """Copies `user`'s sounding `[..., A, K]`, taken at `time` seconds on that user's clock."""
        _check_key(user)
        check_snapshot(sounding, None, self._plan.config.most_antennas)
        time, shape = _seconds("time", time), tuple(sounding.shape)
        if 0 in shape:
            raise InputError(f"the sounding is empty: its shape is {shape}")
        adopted, like = self._engine.adopt(sounding), _empty_like(sounding)
        band = _heard_subcarriers(sounding)
        kept = self._engine.keep(adopted) if band is None or band.any() else None
        with self._lock.current:
            track = self._tracks.get(user) or self._new_track(shape, like)
            try:
                if shape != track.shape:
                    raise InputError(
                        f"the sounding has the shape {shape}, but the earlier ones had "
                        f"{track.shape}: drop the user to start again"
                    )
                if kept is not None:
                    _check_band(band, track.band)
                    track = _Track(shape, like, track.window.added(kept, time), band)
            except InputError as error:
                raise InputError(f"user {user!r}: {error}") from None
            self._tracks[user] = track

    def _new_track(self, shape: tuple[int, ...], like: Any) -> _Track:
        if len(self._tracks) >= self._max_users:
            raise InputError(
                f"the tracker has its {self._max_users:,} users: drop those who have left, or "
                "raise max_users"
            )
        return _Track(shape, like, Window(self._period))

    def drop(self, user: Hashable) -> None:
        """Forgets `user`, if it is known, and frees its memory."""
        _check_key(user)
        with self._lock.current:
            self._tracks.pop(user, None)

    def predict(self, users: Iterable[Hashable], times: Any) -> Forecast:
        """The channel `[len(users), ..., A, P, K]`, and its expected error `[len(users), ..., P]`.

        `times` is in seconds: `[P]` for all the users, or `[len(users), P]`.
        """
        named = self._find(users)
        times = _instants(times, len(named))
        count = times.shape[-1]
        if not named:
            return Forecast(np.empty((0, 0, count, 0), np.complex64), np.empty((0, count), "f4"))
        ahead = self._ahead(named, times)
        tracks = [track for _, track in named]
        self._fit(tracks)
        engine, like = self._engine, tracks[0].like
        *leading, antennas, subcarriers = tracks[0].shape
        states = [state for track in tracks for state in track.states or ()]
        channel, error = engine.extrapolate(states, ahead.repeat(math.prod(leading), 0))
        batch = (len(tracks), *leading)
        return Forecast(
            engine.hand_back(channel, like).reshape(*batch, antennas, count, subcarriers),
            engine.hand_back_error(error, like).reshape(*batch, count),
        )

    def _find(self, users: Iterable[Hashable]) -> list[tuple[Hashable, _Track]]:
        users = _on_host(users)
        if isinstance(users, str | bytes | set | frozenset) or not isinstance(users, Iterable):
            raise InputError(f"users must be a list of users, not {type(users).__name__}")
        named: list[tuple[Hashable, _Track]] = []
        for user in users:
            _check_key(user)
            if (track := self._tracks.get(user)) is None:
                raise InputError(f"user {user!r} is unknown: it has not sounded, or was dropped")
            named.append((user, track))
            if track.shape != named[0][1].shape:
                raise InputError(
                    f"user {named[0][0]!r} sounds {named[0][1].shape} and user {user!r} "
                    f"{track.shape}: predict each shape in its own call"
                )
        return named

    def _ahead(self, named: list[tuple[Hashable, _Track]], times: np.ndarray) -> np.ndarray:
        """`[U, P]`: the rows from each user's last sounding to each time."""
        grids = np.array([(track.window.time, track.window.spacing) for _, track in named])
        ahead = (times - grids[:, :1]) / grids[:, 1:]
        if abs(ahead).max() > MAX_AHEAD:
            user, track = named[abs(ahead).max(1).argmax()]
            raise InputError(
                f"user {user!r}: the times must be within {MAX_AHEAD:,} periods of the last "
                f"sounding, at {track.window.time} s: are they on the same clock?"
            )
        return ahead

    def _fit(self, tracks: list[_Track]) -> None:
        """Fits those that have sounded since their last fit, in one batch for each length."""
        batches = defaultdict(list)
        for track in {id(track): track for track in tracks if track.states is None}.values():
            rows = track.window.rows() if track.window.soundings else [self._silence(track)]
            batches[len(rows)].append((track, rows))
        for batch in batches.values():
            states = self._engine.fit(self._engine.stack([rows for _, rows in batch]))
            each = len(states) // len(batch)
            for i, (track, _) in enumerate(batch):
                track.states = states[i * each : (i + 1) * each]

    def _silence(self, track: _Track) -> Any:
        """The history of a user whose every sounding was lost."""
        return self._engine.adopt(np.zeros(track.shape, np.complex64))


def _check_key(user: Hashable) -> None:
    try:
        hash(user)
    except TypeError:
        raise InputError(f"a user must be hashable, and a {type(user).__name__} isn't") from None


def _heard_subcarriers(sounding: Any) -> np.ndarray | None:
    """Bool `[K]`, all False if it is lost. None on a GPU, where looking would wait for it."""
    if not (isinstance(sounding, np.ndarray) or getattr(sounding, "is_cpu", False)):
        return None
    sizes = abs(sounding)
    heard = (sizes > 0).any(-2) & (sizes < math.inf).all((-2, -1))[..., None]
    return np.asarray(heard).reshape(-1, sounding.shape[-1]).any(0)


def _check_band(band: np.ndarray | None, earlier: np.ndarray | None) -> None:
    """Zeros that hop would pass for fading. A few may be a coarse quantiser's."""
    if (
        band is not None
        and earlier is not None
        and np.count_nonzero(band != earlier) > len(band) / 4
    ):
        raise InputError(
            "the sounding is zero on other subcarriers than the last one: track each sub-band of "
            "a hopping user as a user of its own, or drop a user whose band has changed"
        )


def _empty_like(array: Any) -> Any:
    """Not a view, which would keep the caller's buffer alive."""
    return array.new_empty(0) if hasattr(array, "new_empty") else array[..., :0].copy()


def _on_host(value: Any) -> Any:
    """Any library's array as Python's numbers. A date is left, lest its ticks pass for seconds."""
    is_date = getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M")
    return value.tolist() if hasattr(value, "tolist") and not is_date else value


def _seconds(name: str, value: Any) -> float:
    number = _on_host(value)
    if type(number) not in (int, float) or not abs(number) < 1e300:
        raise InputError(f"{name} must be a finite number of seconds, not {value!r}")
    return float(number)


def _instants(times: Any, users: int) -> np.ndarray:
    try:
        values = np.asarray(_on_host(times))
    except ValueError:
        values = np.asarray(None)
    if values.dtype.kind not in "iuf" or not values.ndim or values.shape[:-1] not in ((), (users,)):
        raise InputError(
            f"times must be a sequence of seconds, or one for each of the {users} users, "
            f"not {times!r:.200}"
        )
    checked_size("the number of times", values.shape[-1], MAX_HORIZON)
    if not np.isfinite(values).all():
        raise InputError(f"times must be finite, not {times!r:.200}")
    return values.astype(np.float64)
