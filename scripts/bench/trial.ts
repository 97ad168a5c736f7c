// One timed trial: fresh queues, the contender's work, and a check at the broker that the work was done.
import { connect } from "amqplib"
import { Effect, Schema } from "effect"
import { Broker, Publisher, Topology, WorkQueue } from "effect-rabbitmq"
import { setTimeout as sleep } from "node:timers/promises"
import type { RabbitNode } from "../rabbitmq/node.ts"
import { startProxy } from "../rabbitmq/proxy.ts"
import type { Contender, Reply } from "./contenders.ts"
import { jobs } from "./job.mjs"
import type { Scenario } from "./scenarios.ts"

export const BACKLOG = 1_000_000

const now = (): number => Number(process.hrtime.bigint()) / 1e6

let trials = 0

/** The queues of a trial, and what the benchmark itself does with them. */
export const stage = (node: RabbitNode, scenario: Scenario) => {
  const prefix = `bench${++trials}`
  const definition = { type: scenario.type, retry: { delays: [600_000] } }
  const queues = Array.from({ length: scenario.queues }, (_, index) =>
    WorkQueue.make(`${prefix}_${index}`, { schema: Schema.Unknown, ...definition })
  )
  const run = <A, E>(effect: Effect.Effect<A, E, Broker.Broker>) =>
    Effect.runPromise(Effect.provide(effect, Broker.layer({ url: node.url, publish: { timeout: "1 minute" } })))
  const held = async (name: string) => {
    const info = await node.admin.queue("/", name)
    return info === null ? 0 : info.ready + info.unacked
  }
  const until = async (condition: () => Promise<boolean>) => {
    for (const deadline = now() + 60_000; !(await condition()); await sleep(1)) {
      if (now() > deadline) throw new Error(`The broker does not hold what "${scenario.id}" should have left`)
    }
  }
  const valueAt = jobs(scenario.bytes)
  const [main, waiting] = [`${prefix}_0`, `${prefix}_0_retry_10m`]
  return {
    main,
    waiting,
    held,
    until,
    work: {
      ...scenario,
      url: node.url,
      definition,
      queues: queues.map(({ name }) => name),
      forwardTo: scenario.fails ? waiting : undefined,
      delayQueue: scenario.delay ? waiting : undefined
    },
    declare: () => run(Topology.declare(...queues)),
    fill: (count: number, options: Publisher.EachOptions<unknown> = {}) =>
      run(
        Effect.forEach(queues, (queue) =>
          Publisher.publishAll(
            queue,
            Array.from({ length: count / queues.length }, (_, index) => valueAt(index)),
            options
          )
        )
      ),
    valueAt,
    remove: async () => {
      const connection = await connect(node.url, { noDelay: true })
      const channel = await connection.createChannel()
      for (const { name } of Topology.of(...queues).queues) await channel.deleteQueue(name)
      await connection.close()
    }
  }
}

export type Stage = ReturnType<typeof stage>

const throughput = async (on: Stage, scenario: Scenario, contender: Contender): Promise<Reply> => {
  const { count, kind } = scenario
  if (kind === "consume") await on.fill(count)
  if (kind === "replay") await on.fill(count, { to: "deadLetters" })
  const reply = await contender.ask({ ...on.work, variant: contender.entrant.variant })
  const sources = kind === "replay" ? [`${on.main}_dlq`] : kind === "publish" ? [] : on.work.queues
  // All the queues were emptied together, so only the first look at each is a wait.
  let endedAt = reply["endedAt"] ?? NaN
  for (const [index, name] of sources.entries()) {
    let looks = 0
    await on.until(async () => (looks++, (await on.held(name)) === 0))
    if (index === 0 || looks > 1) endedAt = now()
  }
  const target = scenario.fails || scenario.delay ? on.waiting : on.main
  if (scenario.fails || kind === "publish" || kind === "replay")
    await on.until(async () => (await on.held(target)) === count)
  return { ...reply, rate: count / ((endedAt - (reply["startedAt"] ?? NaN)) / 1000) }
}

const reconnect = async (node: RabbitNode, on: Stage, contender: Contender): Promise<Reply> => {
  const proxy = await startProxy(node.url)
  const connection = await connect(node.url, { noDelay: true })
  try {
    const channel = await connection.createChannel()
    const send = (index: number) =>
      channel.sendToQueue(on.main, Buffer.from(JSON.stringify(on.valueAt(index))), { contentType: "application/json" })
    await on.fill(1)
    const handled = contender.ask({ ...on.work, url: proxy.url, recovers: true, variant: contender.entrant.variant })
    await on.until(async () => (await on.held(on.main)) === 0)
    await sleep(100)
    const droppedAt = now()
    proxy.reset()
    send(1)
    const reply = await handled
    return { ...reply, millis: (reply["handledAt"] ?? NaN) - droppedAt }
  } finally {
    contender.end()
    await Promise.all([connection.close(), proxy.close()])
  }
}

/** `backlog` is the stage of the memory scenario, which lasts through its trials. */
export const trial = async (
  node: RabbitNode,
  scenario: Scenario,
  contender: Contender,
  backlog?: Stage
): Promise<Reply> => {
  if (scenario.kind === "import") return contender.loaded
  const { variant } = contender.entrant
  if (backlog !== undefined) {
    await backlog.fill(BACKLOG + scenario.count - (await backlog.held(backlog.main)))
    return contender.ask({ ...backlog.work, kind: "consume", variant })
  }
  const on = stage(node, scenario)
  await on.declare()
  try {
    if (scenario.kind === "reconnect") return await reconnect(node, on, contender)
    const reply = await (scenario.kind === "latency"
      ? contender.ask({ ...on.work, variant })
      : throughput(on, scenario, contender))
    await contender.ask("close")
    return reply
  } finally {
    await on.remove()
  }
}
