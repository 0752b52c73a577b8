"""Boxes on images, contact sheets and charts."""
