"""A program that uses only the real OpenEnv package: it serves two environments, or drives one."""

import json
import socket
import sys

import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server.http_server import create_fastapi_app
from openenv.core.env_server.interfaces import Environment
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from openenv.core.env_server.types import Action, Observation, State
from openenv.core.generic_client import GenericEnvClient
from openenv.core.mcp_client import MCPToolClient


class Guessing(MCPEnvironment):
    def __init__(self):
        tools = FastMCP("guessing")

        @tools.tool
        def hint() -> dict:
            """Learn where the number lies."""
            return {"between": [self.secret - 1, self.secret + 1]}

        @tools.tool
        def motto() -> str:
            return "Never give up."

        @tools.tool
        def crash() -> str:
            raise RuntimeError("the disk is on fire")

        @tools.tool
        def guess(number: int) -> dict:
            self.right = number == self.secret
            return {"right": self.right}

        super().__init__(tools)
        self.secret = self.right = None

    def reset(self, seed=None, episode_id=None, task_id=None):
        if task_id != "small":
            raise ValueError("no such task")
        self.secret, self.right = seed, None
        return Observation(reward=0.0, metadata={"request": f"Guess my {task_id} number."})

    async def step_async(self, action, timeout_s=None, **more):
        observation = await super().step_async(action, timeout_s, **more)
        if self.right is not None:
            observation.reward, observation.done = self.right, True
        return observation

    def _step_impl(self, action, timeout_s=None, **more):
        raise ValueError("only tools")

    @property
    def state(self):
        return State()


class Stride(Action):
    length: int


class Position(Observation):
    position: int


class Walking(Environment):
    def reset(self, seed=None, episode_id=None, **more):
        self.position = seed
        return Position(position=seed)

    def step(self, action, timeout_s=None, **more):
        self.position += action.length
        return Position(position=self.position, reward=self.position, done=self.position >= 4)

    @property
    def state(self):
        return State()


def serve(descriptor):
    app = FastAPI()
    app.mount("/tools", create_fastapi_app(Guessing, CallToolAction, CallToolObservation))
    app.mount("/actions", create_fastapi_app(Walking, Stride, Position))
    print("ready", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([socket.socket(fileno=int(descriptor))])


def drive(url, question, plan):
    with GenericEnvClient(base_url=url).sync() as env:
        request = env.reset(seed=5, task_id="easy").observation["result"]["request"]
        tools = [tool["name"] for tool in env.step({"type": "list_tools"}).observation["tools"]]
        asked = env.step({"type": "call_tool", "tool_name": "ask_question", "arguments": {"question": question}})
        ended = env.step({"type": "call_tool", "tool_name": "propose_plan", "arguments": {"plan": plan}})
        answer = asked.observation["result"]["data"]
        generic = [request, tools, answer, ended.reward, ended.done, env.state()["step_count"]]
    with MCPToolClient(base_url=url).sync() as env:
        env.reset(seed=5, task_id="easy")
        tools = [tool.name for tool in env.list_tools()]
        mcp = [tools, env.call_tool("ask_question", question=question), env.call_tool("propose_plan", plan=plan)]
    print(json.dumps({"generic": generic, "mcp": mcp}))


if __name__ == "__main__":
    {"serve": serve, "drive": drive}[sys.argv[1]](*sys.argv[2:])
