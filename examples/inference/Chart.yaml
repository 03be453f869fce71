apiVersion: v2
name: inference
description: Prefill and decode in an NVLink domain each, behind a frontend with no GPU
version: 1.0.0
