"""Raw inputs as batches: texts, words, images and sound."""
