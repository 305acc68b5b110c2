import asyncio
import ssl

import websockets


async def shout(socket):
    await socket.send("welcome")
    async for message in socket:
        await socket.send(message.upper())


async def main():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    async with websockets.serve(shout, "0.0.0.0", 9443, ssl=tls, ping_interval=None):
        print("listening", flush=True)
        await asyncio.Future()


asyncio.run(main())
