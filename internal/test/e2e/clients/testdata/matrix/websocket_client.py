import asyncio
import os

import websockets


async def main():
    async with websockets.connect("wss://ws.test:9443/", open_timeout=None, close_timeout=60) as socket:
        print(await socket.recv())
        for message in ["text", os.urandom(300_000)]:
            await socket.send(message)
            print(await socket.recv() == message.upper())
    print(socket.close_code)


asyncio.run(main())
