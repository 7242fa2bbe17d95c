"""A scripted OpenAI-compatible server on a free local port."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def copy_last_example(request):
    examples = [message["content"] for message in request["messages"] if message["role"] == "assistant"]
    return (examples[-1], "stop") if examples else ("Let me think about", "length")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if (reply := self.server.script(request)) is None:
            return self.send(400, {"error": {"message": "Out of credit."}})
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": reply[0]},
            "finish_reason": reply[1],
        }
        if request.get("logprobs"):
            choice["logprobs"] = {"content": [{"token": reply[0], "logprob": -0.5, "top_logprobs": []}]}
        return self.send(200, {"id": "1", "model": request["model"], "choices": [choice]})

    def send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def chat_server():
    """Set `script` to a function from a request to (text, finish reason), or to None for an error."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.models, server.requests, server.script = ["copycat"], [], copy_last_example
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
