"""Defaults that the command line and the Python interface share. Imports nothing heavy."""

EFFORTS = ("fast", "default", "best")
TASKS = ("classify", "detect", "segment", "embed", "regress")
BOX_HEADS = ("yolov5", "yolov8", "yolox", "ssd", "detr", "rows")
ACTIVATION_WIDTHS = ("auto", "8", "16")
CALIBRATION_LIMIT = 300
SPARE_LIMIT = 64  # samples beyond the calibration limit that are scored when there is no --eval
