// One run: start the processes, inject the faults under load, let the queues empty, and hand the ledger to the checker.
import { setTimeout as sleep } from "node:timers/promises"
import type { RabbitCluster } from "../rabbitmq/launch.ts"
import { startBrake } from "./brake.ts"
import { check, type FaultRecord, RESUME_WITHIN_MILLIS, type Verdict } from "./check.ts"
import { type Cluster, prepareCluster } from "./cluster.ts"
import { inject, type Stage } from "./faults.ts"
import { type Actor, Fleet } from "./fleet.ts"
import { now } from "./ledger.ts"
import { type Fault, type FaultKind, hitsCluster, schedule } from "./schedule.ts"
import { waitFor } from "./wait.ts"
import { type Flaw, queueNames, scripts } from "./workload.ts"

export interface RunOptions {
  readonly seed: number
  /** At least this many are confirmed. Publishers go on for as long as the faults do. */
  readonly messages: number
  readonly faults: number
  /** Default: all. */
  readonly kinds?: ReadonlyArray<FaultKind> | undefined
  /** Runs broken workers, on the plain queue only. */
  readonly flaw?: Flaw | undefined
  /** An empty directory for the journals and logs. */
  readonly directory: string
  readonly log: (line: string) => void
}

export interface Outcome extends Verdict {
  readonly version: string
}

/** Messages and faults are both spread over this long for each fault. */
const MILLIS_PER_FAULT = 1600
const EMPTY_WITHIN_MILLIS = 90_000

/** Delay queues are declared on first use, and RabbitMQ can leave one without a leader if a node dies in that instant. */
const DECLARED_WITHIN_MILLIS = 3000

/** The sign that RabbitMQ itself has stopped moving a queue's expired messages. */
const DEAF_MOVER = "rabbit_fifo_dlx_worker received unhandled info"

/** A look at the queues is not atomic, so a message that is moving can escape one, but not several. */
const awaitEmpty = async (cluster: Cluster, incidents: Array<string>, say: RunOptions["log"]): Promise<void> => {
  let emptyLooks = 0
  let left: ReadonlyArray<string> = ["the queues did not answer"]
  const empty = async (): Promise<boolean> => {
    await sleep(200)
    left = await cluster.unfinished()
    return (emptyLooks = left.length === 0 ? emptyLooks + 1 : 0) >= 4
  }
  if (await waitFor(empty, EMPTY_WITHIN_MILLIS)) return
  const freed = await cluster.freeStranded()
  if (freed.length > 0) {
    say(`Changed the leader of ${freed.join(", ")}, where a dead consumer held messages: see docs/guarantees.md`)
    if (await waitFor(empty, EMPTY_WITHIN_MILLIS)) return
  }
  incidents.push(`left at the end: ${left.join(", ")}`)
  for (const { log, name } of cluster.nodes) {
    if (log().includes(DEAF_MOVER)) incidents.push(`${name} logged "${DEAF_MOVER}": see docs/guarantees.md`)
  }
}

export const runChaos = async (nodes: RabbitCluster, options: RunOptions): Promise<Outcome> => {
  const { flaw, log, seed } = options
  const workload = { seed, queues: flaw === undefined ? queueNames : (["plain"] as const) }
  const cluster = await prepareCluster(nodes)
  const fleet = new Fleet(options.directory, workload, cluster.urls)
  const span = Math.max(options.faults, 1) * MILLIS_PER_FAULT
  const records: Array<FaultRecord> = []
  const began = now()
  const brake = startBrake(options.directory, () => (fleet.catchUp(), fleet.progress.lag))

  const resumed = (since: number, actors: ReadonlyArray<Actor>): Promise<boolean> => {
    const names = actors.map(({ name }) => name)
    return waitFor(() => {
      fleet.catchUp()
      return fleet.progress.resumed(since, names, workload.queues).at < Infinity
    }, RESUME_WITHIN_MILLIS)
  }

  let halted = false
  /** Each fault waits for the recovery from the last of its line, so that it cannot be what cures a stall. */
  const runLine = async (faults: ReadonlyArray<Fault>, stage: Stage): Promise<void> => {
    if (flaw === undefined) await sleep(DECLARED_WITHIN_MILLIS)
    const from = now()
    for (const [index, fault] of faults.entries()) {
      await sleep(Math.max(0, from + (index * span) / faults.length - now()))
      if (hitsCluster(fault.kind)) await cluster.whole()
      if (halted) return
      const startedAt = now()
      const { actors, target } = await inject(fault, stage)
      const endedAt = now()
      const number = records.push({ kind: fault.kind, target, endedAt, actors: actors.map(({ name }) => name) })
      if (!(await resumed(endedAt, actors))) halted = true
      const times = [startedAt - began, endedAt - startedAt, now() - endedAt].map((ms) => (ms / 1000).toFixed(1))
      log(`${number}. at ${times[0]} s: ${fault.kind} of ${target} for ${times[1]} s, then ${times[2]} s of waiting`)
    }
  }

  try {
    const perSecond = (options.messages * 1000) / span / 2
    const pair = async (add: (index: number) => Promise<Actor>) => [await add(0), await add(1)]
    const program = flaw === undefined ? "worker.ts" : "brokenWorker.ts"
    const workers = await pair((index) => fleet.add(`worker-${index + 1}`, program, { flaw }))
    const publishers = await pair((first) =>
      fleet.add(`publisher-${first + 1}`, "publisher.ts", { first, step: 2, perSecond, brake: brake.path })
    )
    if (!(await resumed(began, [...publishers, ...workers]))) throw new Error("Work never began")

    const faults = schedule(seed, options.faults, options.kinds)
    const lines = [true, false].map((side) => faults.filter(({ kind }) => hitsCluster(kind) === side))
    await Promise.all(
      lines.map((line) =>
        runLine(line, { cluster, publishers, workers }).catch((error: Error) => {
          halted = true
          fleet.incidents.push(`the faults were broken off: ${error.message}`)
        })
      )
    )

    const enough = (): boolean => (fleet.catchUp(), halted || fleet.confirmed >= options.messages)
    if (!(await waitFor(enough, span + RESUME_WITHIN_MILLIS))) fleet.incidents.push("too few publishes were confirmed")
    await Promise.all(publishers.map((publisher) => publisher.stop("SIGTERM")))
    if (brake.seconds() > 0) log(`The publishers slowed down for ${brake.seconds()} s, as the workers were behind`)
    await awaitEmpty(cluster, fleet.incidents, log)
    await Promise.all(workers.map((worker) => worker.stop("SIGTERM")))
    fleet.catchUp()

    const deadLetters = await cluster.deadLetters(workload.queues)
    const { incidents, journals } = fleet
    const scriptOf = scripts(workload)
    const verdict = check({ scriptOf, queues: workload.queues, journals, deadLetters, faults: records, incidents })
    return { ...verdict, version: cluster.version }
  } finally {
    brake.stop()
    await fleet.close()
  }
}
