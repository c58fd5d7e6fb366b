"""Run an ONNX file in OpenVINO on each batch of images in an .npz, and save the first output of each."""

import sys

import numpy as np
import openvino

file, requests, answers = sys.argv[1:]
model = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
np.savez(answers, *(model(images)[0] for images in np.load(requests).values()))
