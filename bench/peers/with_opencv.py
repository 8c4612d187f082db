"""OpenCV, wherever the data can be seen as one image. A batch is its frames, stacked."""

import math

import cv2
from numpy import s_

from bench.peers import Idioms

idioms = Idioms(cv2.__version__)

MAX_CHANNELS = 4  # OpenCV's vector loops stop here


def _frames(work):
    return work.dtype == "uint8" and len(work.shape) == 4


def _stacked(frames):
    return frames.reshape(-1, *frames.shape[2:])


def _converted(frames, code):
    image, shape = _stacked(frames), (*frames.shape[:3], 3)
    return lambda: cv2.cvtColor(image, code).reshape(shape)


def _channels(work):
    return math.prod(work.shape[work.axis + 1 :])


@idioms.of("reverse", when=lambda work: _frames(work) and work.axis == work.shape[3] == 3)
def bgr_to_rgb(work, data):
    return _converted(data.array, cv2.COLOR_BGR2RGB)


@idioms.of("strided_slice", when=lambda work: _frames(work) and work.subscript == s_[:, :, :, :3])
def bgra_to_bgr(work, data):
    return _converted(data.array, cv2.COLOR_BGRA2BGR)


@idioms.of("broadcast_to", when=_frames)
def grey_to_bgr(work, data):
    return _converted(data.array, cv2.COLOR_GRAY2BGR)


@idioms.of("reverse", when=lambda work: _channels(work) <= MAX_CHANNELS)
def flip(work, data):
    image = data.array.reshape(-1, work.shape[work.axis], _channels(work))
    return lambda: cv2.flip(image, 1).reshape(work.shape)


@idioms.of("strided_slice", when=lambda work: _frames(work) and work.subscript == s_[:, ::2, ::2])
def resize_nearest(work, data):
    image, shape = _stacked(data.array), work.sliced_shape
    size = (shape[2], shape[0] * shape[1])
    return lambda: cv2.resize(image, size, interpolation=cv2.INTER_NEAREST).reshape(shape)


@idioms.of("copy", when=lambda work: work.order == (1, 0))
def transpose(work, data):
    return lambda: cv2.transpose(data.array)
