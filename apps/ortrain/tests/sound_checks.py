"""WAV files, and Whisper's features in numpy."""

import wave

import numpy as np
from small_models import integers


def noise(length, seed=0, channels=1):
    return (integers(60000, length, channels, seed=seed) - 30000).astype("<i2")


def save_sound(path, samples, rate=16000):
    """Returns them from -1 to 1, with the channels averaged."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return np.float32(samples.mean(1) / 32768)


def padded(rows, length=None):
    length = length or max(map(len, rows))
    return np.float32([np.pad(row[:length], (0, max(length - len(row), 0))) for row in rows])


def log_mel(samples, bands, window, hop, rate=16000):
    """[bands, frames], with Slaney's filters up to 8 kHz."""
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), bands + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * np.log(6.4) / 27))
    hertz = np.fft.rfftfreq(window, 1 / rate)
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    filters = np.array([np.interp(hertz, each, [0, 2 / (each[2] - each[0]), 0]) for each in triangles])
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, window // 2, "reflect"), window)
    power = abs(np.fft.rfft(frames[::hop][:-1] * np.hanning(window + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return np.float32((np.maximum(levels, levels.max() - 8) + 4) / 4)
