"""Each way to run a graph in a session, one after another. It prints what its steps should report."""

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
rows = tf.placeholder("float32", (None, 3))
rate = tf.placeholder_with_default(0.1, ())
weights = tf.Variable(np.ones((3, 1), "float32"))
scores = tf.matmul(rows, weights)
error = tf.reduce_mean(tf.square(scores))
size = tf.reduce_sum(weights)
train = tf.train.GradientDescentOptimizer(rate).minimize(error, tf.train.get_or_create_global_step())
noise = tf.random_uniform((2,))
saver = tf.train.Saver()
start = tf.global_variables_initializer()


def batch(length):
    return {rows: np.ones((length, 3), "float32")}


with tf.Session() as session:
    session.run(start)
    for _ in range(6):
        session.run(noise)
        print("loss", float(session.run([size, train, error], batch(8))[2]))
        saver.save(session, "./saved", write_meta_graph=False)

session = tf.InteractiveSession()
start.run()
for _ in range(3):
    train.run(batch(5))
    scores.eval(batch(7))
session.close()

with tf.train.MonitoredTrainingSession(hooks=[tf.train.StopAtStepHook(4)]) as monitored:
    while not monitored.should_stop():
        monitored.run({"step": train, "value": error}, feed_dict=batch(2))
