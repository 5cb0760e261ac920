"""Gradient rules of topk and segment_topk."""
