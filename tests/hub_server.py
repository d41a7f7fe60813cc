"""A loopback mock of TF-Hub's download protocol, and mock modules with TF-Hub's signatures."""

import http.server
import io
import tarfile
import threading
import time

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


class HubServer:
    """Serves the module in `directory / path`, injecting `fault` in `fault_count` requests.

    `fault` is an HTTP status code, "silent" (no response), "cut" (truncated body), "stall"
    (truncated body, connection held open) or "cut between files" (archive without `variables`).
    """

    def __init__(self, directory):
        self.directory, self.fault, self.download_count = directory, None, 0
        self.request_count, self.fault_count = 0, float("inf")
        self.is_stalled = threading.Event()
        hub_server = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                hub_server.handle_request(self)

            def log_message(self, *arguments):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()

    def handle_request(self, request):
        path, _, query = request.path.partition("?")
        module_directory = self.directory / path.removeprefix("/storage").strip("/")
        if not path.startswith("/storage"):
            self.request_count += 1
        fault = self.fault if self.request_count <= self.fault_count else None
        if isinstance(fault, int):
            return request.send_error(fault)
        if fault == "silent":
            return time.sleep(2)
        if query != "tf-hub-format=compressed" or not module_directory.is_dir():
            return request.send_error(404)
        if not path.startswith("/storage"):
            request.send_response(302)
            request.send_header("Location", f"/storage{request.path}")
            return request.end_headers()
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            excluded_name = "variables" if fault == "cut between files" else "nothing"
            tar.add(
                module_directory,
                ".",
                filter=lambda entry: None if excluded_name in entry.name else entry,
            )
        body = archive.getvalue()
        self.download_count += 1
        request.send_response(200)
        request.send_header("Content-Length", str(len(body)))
        request.end_headers()
        request.wfile.write(body[: len(body) // 2] if fault in ("cut", "stall") else body)
        if fault == "stall":
            self.is_stalled.set()
            request.rfile.read()  # Blocks until the client disconnects.


def write_tf1_module(directory, signature, input_name, input_shape, compute_outputs):
    """`compute_outputs` maps the input and a variable of value 1 to a dictionary of outputs."""
    with tf.Graph().as_default(), v1.Session() as session:
        inputs = v1.placeholder(tf.float32, input_shape)
        outputs = compute_outputs(inputs, v1.get_variable("one", initializer=1.0))
        session.run(v1.global_variables_initializer())
        definition = v1.saved_model.predict_signature_def({input_name: inputs}, outputs)
        builder = v1.saved_model.Builder(str(directory))
        builder.add_meta_graph_and_variables(session, [], {signature: definition})
        builder.save()
    (directory / "tfhub_module.pb").write_bytes(b"\x08\x03")  # Protobuf field 1 (format) = 3.


def write_tf2_module(directory, input_shape, compute_outputs):
    module = tf.Module()
    module.one = tf.Variable(1.0)
    module.__call__ = tf.function(
        lambda x: compute_outputs(x, module.one), [tf.TensorSpec(input_shape)]
    )
    tf.saved_model.save(module, str(directory))


def compute_mean_features(x, one, feature_count):
    """Repeats each image's mean `feature_count` times, which exposes the input's value range."""
    return tf.reduce_mean(x, (1, 2, 3))[:, None] * one * np.ones(feature_count, np.float32)


def write_lucic_generator(directory, brightness):
    """Mocks compare_gan: maps `z` of shape (64, 128) to pixels `brightness + 0.1 * z[:, 0]`."""

    def compute_outputs(z, one):
        return {
            "default": tf.ones((64, 32, 32, 3)) * (brightness + 0.1 * one * z[:, :1, None, None])
        }

    write_tf1_module(directory, "generator", "z", (64, 128), compute_outputs)
