"""The sequence networks: SASRec, HSTU and HLLM."""
