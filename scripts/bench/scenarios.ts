// What is timed. The counts make a trial last a second or two on two cores.
export const peers = ["amqplib", "amqp-client", "rabbitmq-client", "amqp-connection-manager", "rascal"] as const
export type Peer = (typeof peers)[number]

/** One way to use this library in a scenario, and one row of the table. */
export interface Variant {
  readonly title: string
  /** The ratio to the best peer that it has to reach, where above 1 is better. */
  readonly must: number
  readonly consume?: "stream" | "batch" | "ordered" | "guarded"
  readonly publish?: "publishAll" | "sink"
  readonly packing?: boolean
  /** A module that the application has loaded anyway. */
  readonly preload?: string
}

export interface Scenario {
  readonly id: string
  readonly kind: "consume" | "publish" | "through" | "replay" | "latency" | "reconnect" | "memory" | "import"
  readonly variants: ReadonlyArray<Variant>
  readonly peers: ReadonlyArray<Peer>
  readonly count: number
  /** Untimed trials before the timed ones. V8 takes some 10,000 messages to optimize what each of them passes through. */
  readonly warmUps: number
  readonly bytes: number
  readonly queues: number
  readonly type: "quorum" | "classic"
  readonly concurrency: number
  readonly prefetch: number
  readonly inFlight?: number
  /** Also times the broker against a client that does nothing, or the import of Effect alone. */
  readonly ceiling?: boolean
  readonly sleeps?: boolean
  readonly fails?: boolean
  readonly ordered?: boolean
  readonly delay?: number
}

type Given = Pick<Scenario, "id" | "kind"> & Partial<Scenario>

const scenario = (given: Given, ...variants: ReadonlyArray<Variant>): Scenario => ({
  peers,
  count: 40_000,
  warmUps: 1,
  bytes: 250,
  queues: 1,
  type: "quorum",
  concurrency: 128,
  prefetch: 256,
  variants,
  ...given
})

const KiB = 1024

export const scenarios: ReadonlyArray<Scenario> = [
  scenario(
    { id: "consume-10", ceiling: true, kind: "consume", concurrency: 10, prefetch: 20, count: 15_000 },
    { title: "Consume, concurrency 10, prefetch 20", must: 1.5 }
  ),
  scenario(
    { id: "consume-128", ceiling: true, kind: "consume" },
    { title: "Consume, concurrency 128, prefetch 256", must: 1.1 },
    { title: "The same with `Consumer.stream`", must: 0.9, consume: "stream" },
    { title: "The same with `runBatch`, size 128", must: 1.3, consume: "batch" },
    { title: "The same with a timeout, a breaker and a rate limit that is not reached", must: 0.9, consume: "guarded" }
  ),
  scenario(
    {
      id: "retry",
      ceiling: true,
      kind: "consume",
      fails: true,
      concurrency: 64,
      count: 12_000,
      peers: ["amqplib", "rabbitmq-client", "rascal"]
    },
    { title: "Every message goes to a retry queue, concurrency 64, prefetch 256", must: 1.1 }
  ),
  scenario(
    { id: "publish", ceiling: true, kind: "publish", inFlight: 256 },
    { title: "Confirmed `publish` from 256 fibers", must: 0.95 }
  ),
  scenario(
    { id: "publish-all", ceiling: true, kind: "publish", inFlight: 1024 },
    { title: "Confirmed `publishAll`, 1,024 in flight", must: 1, publish: "publishAll" },
    { title: "The same with the Sink", must: 1, publish: "sink" }
  ),
  scenario(
    { id: "latency", ceiling: true, kind: "latency", concurrency: 1, prefetch: 1, count: 2020, warmUps: 5 },
    { title: "One message at a time, publish to handler", must: 1 / 1.15 }
  ),
  scenario(
    { id: "reconnect", ceiling: true, kind: "reconnect", concurrency: 1, prefetch: 1, count: 1 },
    { title: "First message after a dropped connection", must: 2 }
  ),
  scenario(
    { id: "memory", kind: "memory", count: 100_000, peers: ["rabbitmq-client"] },
    { title: "Worker memory under a backlog of a million", must: 1 / 1.5 }
  ),
  scenario(
    { id: "classic-consume", kind: "consume", type: "classic" },
    { title: "Consume from a classic queue", must: 0.9 }
  ),
  scenario(
    { id: "classic-publish", kind: "publish", type: "classic", inFlight: 256 },
    { title: "`publish` to a classic queue from 256 fibers", must: 0.9 }
  ),
  scenario(
    { id: "consume-1", kind: "consume", concurrency: 1, prefetch: 1, count: 2000, warmUps: 5 },
    { title: "Consume, concurrency 1, prefetch 1", must: 0.9 }
  ),
  scenario(
    { id: "consume-64k", kind: "consume", bytes: 64 * KiB, concurrency: 10, prefetch: 20, count: 3000, warmUps: 3 },
    { title: "Consume 64 KiB bodies", must: 0.9 }
  ),
  scenario(
    { id: "publish-64k", kind: "publish", bytes: 64 * KiB, inFlight: 32, count: 1000 },
    { title: "`publish` 64 KiB bodies from 32 fibers", must: 0.9 }
  ),
  scenario(
    { id: "consume-4m", kind: "consume", bytes: 4096 * KiB, concurrency: 2, prefetch: 4, count: 48 },
    { title: "Consume 4 MiB bodies", must: 0.9 }
  ),
  scenario(
    { id: "publish-4m", ceiling: true, kind: "publish", bytes: 4096 * KiB, inFlight: 4, count: 16 },
    { title: "`publish` 4 MiB bodies from 4 fibers", must: 0.9 }
  ),
  scenario(
    { id: "sleep", kind: "consume", sleeps: true, count: 3000 },
    { title: "Handlers that sleep 1 to 50 ms", must: 0.9 }
  ),
  scenario(
    { id: "many-queues", kind: "consume", queues: 50, concurrency: 10, prefetch: 20 },
    { title: "50 queues on one connection, start-up included", must: 0.9 }
  ),
  scenario(
    { id: "replay", kind: "replay", prefetch: 1024, count: 20_000, peers: ["amqplib"] },
    { title: "Replay of dead letters", must: 0.9 }
  ),
  scenario(
    { id: "ordered", kind: "consume", ordered: true, peers: ["amqplib"] },
    { title: "Consume with `orderBy`, 1,000 keys", must: 0.9, consume: "ordered" }
  ),
  scenario(
    { id: "delay", kind: "publish", inFlight: 256, delay: 600_000, peers: ["amqplib"] },
    { title: "`publish` with a `delay`", must: 0.9 }
  ),
  scenario(
    {
      id: "packing",
      kind: "through",
      inFlight: 1024,
      peers: ["amqplib", "amqp-client", "rabbitmq-client"]
    },
    { title: "`publishAll` to handler", must: 0.9, publish: "publishAll" },
    { title: "The same with packing, **a different wire format**", must: 5, publish: "publishAll", packing: true }
  ),
  scenario(
    { id: "import", ceiling: true, kind: "import", count: 1 },
    { title: "Import, Effect included", must: 0.9 },
    { title: "Import, in a program that has loaded Effect", must: 0.9, preload: "effect" }
  )
]
