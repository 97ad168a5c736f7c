import { Effect, Schema } from "effect"
import { Broker, Topology, WorkQueue } from "effect-rabbitmq"
import { freshVhost, type Vhost } from "./broker.ts"

export const Jobs = WorkQueue.make("jobs", { schema: Schema.Number, retry: { delays: ["50 millis"] } })

export const upTo = (count: number): Array<number> => Array.from({ length: count }, (_, index) => index)

/** Runs a test in a new vhost that has these definitions, with a Broker. */
export const withQueues = <A, E, R>(
  queues: ReadonlyArray<WorkQueue.Any>,
  test: (vhost: Vhost) => Generator<Effect.Effect<unknown, E, R>, A, never>
) =>
  Effect.flatMap(freshVhost, (vhost) =>
    Effect.andThen(
      Topology.declare(...queues),
      Effect.gen(() => test(vhost))
    ).pipe(Effect.provide(Broker.layer({ url: vhost.url })))
  )

/** Puts the numbers below `count` in `jobs_dlq` as the library's copies, with the ids `id-0`, `id-1`… */
export const bury = (vhost: Vhost, count: number, headers: (index: number) => object = () => ({})) =>
  vhost.client.publishAll("jobs_dlq", upTo(count), (index) => ({
    messageId: `id-${index}`,
    headers: { "x-dead-queue": "jobs", "x-dead-reason": "permanent", "x-dead-at": Date.now(), ...headers(index) }
  }))

/** Empties a queue, and gives its bodies as numbers in rising order. */
export const numbersIn = (vhost: Vhost, queue: string) =>
  Effect.map(vhost.client.takeAll(queue), (taken) => taken.map(({ text }) => Number(text)).toSorted((a, b) => a - b))
