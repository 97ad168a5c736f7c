import { randomInt } from "node:crypto"
import { once } from "node:events"
import { createServer, type Server } from "node:net"

export const loopback = "127.0.0.1"

/** Listens on loopback, on any free port unless one is given, and gives the port. */
export const listen = async (server: Server, port = 0): Promise<number> => {
  await once(server.listen(port, loopback), "listening")
  const address = server.address()
  if (address === null || typeof address === "string") throw new Error("The server has no TCP address")
  return address.port
}

const tryListen = async (port: number): Promise<Server | undefined> => {
  const server = createServer((socket) => socket.destroy()).unref()
  return listen(server, port).then(
    () => server,
    () => undefined
  )
}

export interface ReservedPort {
  readonly port: number
  readonly release: () => void
}

/**
 * A free loopback port that stays free while its server is starting or down. It lies below the range that the kernel
 * gives to outgoing connections, and a listener on a twin port tells other callers, in any process, that it is taken.
 */
export const reservePort = async (): Promise<ReservedPort> => {
  for (let attempt = 0; attempt < 100; attempt++) {
    const port = randomInt(26_000, 32_000)
    const twin = await tryListen(port - 10_000)
    const probe = twin && (await tryListen(port))
    if (twin && probe) {
      await once(probe.close(), "close")
      return { port, release: () => void twin.close() }
    }
    twin?.close()
  }
  throw new Error(`Found no free port on ${loopback}`)
}
