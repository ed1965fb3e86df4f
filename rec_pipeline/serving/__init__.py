"""What all tasks share for serving: the HTTP app, reloading, serving rules, search and ONNX export."""
