import { Effect } from "effect"
import { randomUUID } from "node:crypto"
import { inject } from "vitest"
import { type Admin, makeAdmin, type Permissions } from "../../scripts/rabbitmq/admin.ts"
import { type Launched, type LaunchOptions, startCluster, startNode } from "../../scripts/rabbitmq/launch.ts"
import { startProxy } from "../../scripts/rabbitmq/proxy.ts"
import { plainClient } from "./client.ts"

interface Host {
  readonly url: string
  readonly admin: Admin
}

const locateSharedNode = async (): Promise<Host> => {
  const response = await fetch(inject("sharedNodeLocator"), { headers: { connection: "close" } })
  const body = await response.text()
  if (!response.ok) throw new Error(body)
  const { controlSocket, url } = JSON.parse(body)
  return { url, admin: makeAdmin(controlSocket) }
}

const launched = <A extends Launched>(start: () => Promise<A>) =>
  Effect.acquireRelease(Effect.promise(start), ({ dispose }) => Effect.promise(dispose))

/** A broker of the test's own, for restarts, alarms, TLS and other settings. It takes seconds to start. */
export const privateNode = (options?: LaunchOptions) => launched(() => startNode(options))

/** A three-node cluster of the test's own. */
export const privateCluster = (options?: LaunchOptions) => launched(() => startCluster(options))

/** A new vhost on a private node, which goes when the node does. */
export const vhostOn = Effect.fnUntraced(function* ({ admin, url: nodeUrl }: Host) {
  const name = `test-${randomUUID()}`
  const url = `${nodeUrl}/${name}`
  yield* Effect.promise(() => admin.addVhost(name))

  const queue = (queueName: string) => Effect.promise(() => admin.queue(name, queueName))

  return {
    name,
    url,
    client: plainClient(url),
    version: Effect.promise(admin.version),
    connections: Effect.promise(() => admin.connections(name)),
    channels: Effect.promise(() => admin.channels(name)),
    consumers: Effect.promise(() => admin.consumers(name)),
    queues: Effect.promise(() => admin.queues(name)),
    queue,
    /** `{ ready, unacked }`, or null if there is no such queue. */
    counts: (queueName: string) =>
      Effect.map(queue(queueName), (info) => info && { ready: info.ready, unacked: info.unacked }),
    closeConnections: (named?: string) => Effect.promise(() => admin.closeConnections(name, named)),
    setPolicy: (policy: string, pattern: string, definition: object) =>
      Effect.promise(() => admin.setPolicy(name, policy, pattern, definition)),
    clearPolicy: (policy: string) => Effect.promise(() => admin.clearPolicy(name, policy)),
    /** A new login for this vhost alone, with a URL that carries it. */
    addUser: Effect.fnUntraced(function* (permissions: Permissions = {}, password: string = randomUUID()) {
      const user = `user-${randomUUID()}`
      const setPermissions = (next: Permissions) => Effect.promise(() => admin.setPermissions(name, user, next))
      yield* Effect.promise(() => admin.addUser(user, password))
      yield* setPermissions(permissions)
      const login = url.replace("guest:guest", `${user}:${encodeURIComponent(password)}`)
      return { name: user, password, url: login, setPermissions }
    })
  }
})

export type Vhost = Effect.Success<ReturnType<typeof vhostOn>>

/** The URL and the admin of the run's shared broker. */
export const sharedNode = Effect.promise(locateSharedNode)

/** An empty vhost on the run's shared broker, deleted when the test ends. */
export const freshVhost = Effect.flatMap(sharedNode, (node) =>
  Effect.acquireRelease(vhostOn(node), ({ name }) => Effect.promise(() => node.admin.deleteVhost(name)))
)

/** A fault-injecting proxy in front of a URL. Its controls are plain synchronous functions. */
export const proxyTo = (url: string) =>
  Effect.acquireRelease(
    Effect.promise(() => startProxy(url)),
    (proxy) => Effect.promise(proxy.close)
  )
