"""The batches as a `tf.data.Dataset`. Importing this imports TensorFlow."""

from typing import Any

import tensorflow as tf

from tfprep.batcher.adapters.pairs import Pairs


def tf_dataset(pairs: Pairs) -> Any:
    signature = {key: tf.TensorSpec(shape, dtype) for key, (dtype, shape) in pairs.types.items()}
    dataset = tf.data.Dataset.from_generator(pairs.arrays, output_signature=signature)
    dataset = dataset.map(pairs.paired if pairs.y_keys else lambda arrays: pairs.paired(arrays)[0])
    length = tf.data.INFINITE_CARDINALITY if pairs.length is None else pairs.length
    return dataset.apply(tf.data.experimental.assert_cardinality(length))
