// Carries out one fault, and undoes it. A fault that finds nothing to hit is an error, so that none is counted idly.
import { setTimeout as sleep } from "node:timers/promises"
import type { RabbitNode } from "../rabbitmq/node.ts"
import { RESUME_WITHIN_MILLIS } from "./check.ts"
import type { Cluster } from "./cluster.ts"
import type { Actor } from "./fleet.ts"
import type { Fault } from "./schedule.ts"
import { waitFor } from "./wait.ts"

export interface Stage {
  readonly cluster: Cluster
  readonly publishers: ReadonlyArray<Actor>
  readonly workers: ReadonlyArray<Actor>
}

export interface Hit {
  readonly target: string
  /** Those whose work it disturbed. */
  readonly actors: ReadonlyArray<Actor>
}

const oneOf = <A>(items: ReadonlyArray<A>, rolled: number): A => {
  const item = items[Math.floor(rolled * items.length)]
  if (item === undefined) throw new RangeError("There is nothing to choose from")
  return item
}

const mustHappen = async (what: string, condition: () => boolean | Promise<boolean>): Promise<void> => {
  if (!(await waitFor(condition, RESUME_WITHIN_MILLIS))) throw new Error(`Found no ${what}`)
}

const onLinks = async (actor: Actor, action: "reset" | "stall" | "discard"): Promise<void> => {
  await mustHappen(`link of ${actor.name}`, () => actor.proxies.some((proxy) => proxy.openLinks() > 0))
  for (const proxy of actor.proxies) proxy[action]()
}

/** Resets the one link on which the actor next sends this method, in place of that frame. */
const cutAt = async (actor: Actor, method: string): Promise<void> => {
  let cut = false
  const stops = actor.proxies.map((proxy) =>
    proxy.intercept((frame) => {
      if (cut || frame.from !== "client" || frame.method !== method) return "pass"
      cut = true
      return "cut"
    })
  )
  await mustHappen(`${method} from ${actor.name}`, () => cut).finally(() => stops.forEach((stop) => stop()))
}

export const inject = async ({ how, kind, who }: Fault, { cluster, publishers, workers }: Stage): Promise<Hit> => {
  const everyone = [...publishers, ...workers]
  const worker = oneOf(workers, who)
  // Workers have more to get wrong, so they are hit twice as often.
  const client = oneOf([...everyone, ...workers], who)
  const only = (actor: Actor): Hit => ({ target: actor.name, actors: [actor] })
  const killNode = async (node: RabbitNode): Promise<Hit> => {
    await node.kill()
    await node.start()
    return { target: node.name, actors: everyone }
  }

  switch (kind) {
    case "kill-leader":
      return killNode(await cluster.leader())
    case "kill-node":
      return killNode(oneOf(cluster.nodes, who))
    case "rolling-restart":
      for (const node of cluster.nodes) {
        await cluster.whole()
        await node.restart()
      }
      return { target: "the cluster", actors: everyone }
    case "memory-alarm": {
      const { admin, name } = oneOf(cluster.nodes, who)
      await admin.setMemoryAlarm(true)
      await sleep(500 + how * 1500)
      await admin.setMemoryAlarm(false)
      return { target: name, actors: everyone }
    }
    case "link-reset":
      await onLinks(client, "reset")
      return only(client)
    case "link-dead":
      await onLinks(client, "discard")
      return only(client)
    case "link-stall":
      await onLinks(client, "stall")
      // The longest of these outlast the heartbeat.
      await sleep(200 + how * how * 3300)
      for (const proxy of client.proxies) proxy.resume()
      return only(client)
    case "link-cut-at-publish":
      await cutAt(client, "basic.publish")
      return only(client)
    case "link-cut-at-ack":
      await cutAt(worker, "basic.ack")
      return only(worker)
    case "forced-close": {
      const named = client.name + oneOf(["", " (publishing)", " (consuming)"], how)
      await mustHappen(`connection of ${named}`, async () => (await cluster.closeConnections(named)) > 0)
      return only(client)
    }
    case "worker-sigkill":
    case "worker-sigterm":
      await worker.stop(kind === "worker-sigkill" ? "SIGKILL" : "SIGTERM")
      worker.start()
      return only(worker)
  }
}
