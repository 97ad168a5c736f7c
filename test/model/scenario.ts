// Plays a list of steps against the real consumer, then lets everything succeed, and gives the rules that were broken.
// Timers are faked, so that one list always plays the same way and a wait costs nothing.
import { Effect, Exit, Layer, Logger, Schema } from "effect"
import { Broker, Consumer, Permanent, Requeue, Transient, WorkQueue } from "effect-rabbitmq"
import { setImmediate as turn } from "node:timers/promises"
import { vi } from "vitest"
import { assemble } from "../../src/internal/connection/assemble.ts"
import { makeBroker } from "./broker.ts"

const schema = Schema.Struct({ serial: Schema.Int, key: Schema.Int, malformed: Schema.Literal(false) })

/** After this long the consumer stops listening for a copy's confirm, and sends another. */
const COPY_PATIENCE_MILLIS = 30_000

const exits = {
  succeed: () => Exit.void,
  transient: () => Exit.fail(new Transient()),
  permanent: () => Exit.fail(new Permanent()),
  requeue: () => Exit.fail(new Requeue()),
  die: () => Exit.die("a defect")
}

const nth = (items, index) => [...items][index % ([...items].length || 1)]

const quiesce = async () => {
  for (let turns = 0; turns < 8; turns++) await turn()
}

/** Returns the function that undoes it. */
export const fakeTime = () => {
  const { bigint } = process.hrtime
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "Date", "performance"] })
  // Effect's Clock holds on to this object, so faking the global would not reach it.
  process.hrtime.bigint = () => BigInt(performance.now() * 1e6)
  return () => {
    process.hrtime.bigint = bigint
    vi.useRealTimers()
  }
}

export const play = async ({ concurrency, messages, prefetch, steps, type }, variant, note) => {
  const broker = makeBroker(type, note)
  const { breaches, tickets } = broker
  const queue = WorkQueue.make("jobs", { schema, type, retry: { delays: [10, 20] }, ...variant.queue })
  const names = messages.flatMap(({ deliveries, items }, index) => {
    const named = items.map((item, place) => ({ ...item, name: `item ${index}.${place}` }))
    broker.enqueue(named, deliveries)
    return named.map(({ name }) => name)
  })
  const began = Date.now()
  const succeeded = new Set()
  const running = new Set()
  let paused = false
  let stopping = false
  let worker

  const handle = (bodies, deliveries) =>
    Effect.callback((resume) => {
      const run = { own: bodies.map(({ serial }) => tickets[serial]), deliveries, resume }
      const keys = [...running].flatMap(({ own }) => own.map(({ item }) => item.key))
      if (running.add(run).size > concurrency) breaches.push(`${running.size} handlers ran at once`)
      if (paused || stopping) breaches.push("a handler started after a pause or a stop")
      for (const ticket of run.own) {
        if (variant.options?.orderBy && keys.includes(ticket.item.key)) breaches.push("one key ran twice at once")
        if (ticket.started && !variant.options?.retryInPlace) breaches.push("one delivery was handled twice")
        ticket.started = true
      }
      return Effect.sync(() => {
        note("handler interrupted")
        running.delete(run)
        run.own.forEach((ticket, index) => (ticket.mayDie ||= !deliveries[index].willRetry))
      })
    })

  const finish = (run, outcomes) => {
    running.delete(run)
    const results = run.own.map((ticket, index) => {
      const outcome = outcomes[index % outcomes.length]
      if (!broker.channels.has(ticket.channel)) note("handler outlived its channel")
      if (outcome === "succeed") succeeded.add(ticket.item.name)
      ticket.safe ||= outcome === "succeed"
      ticket.mayDie ||= outcome === "permanent" || (outcome !== "succeed" && !run.deliveries[index].willRetry)
      return exits[outcome]()
    })
    run.resume(Effect.succeed(results))
  }

  const options = { concurrency, prefetch, drainTimeout: 2000, ...variant.options }
  const consumer = options.size
    ? Consumer.runBatch(queue, handle, { ...options, prefetch: prefetch + options.size })
    : Consumer.run(queue, (body, delivery) => Effect.flatMap(handle([body], [delivery]), ([exit]) => exit), options)

  const start = () => {
    ;[paused, stopping] = [false, false]
    const own = (worker = {})
    own.fiber = Effect.runFork(
      Effect.context().pipe(
        Effect.flatMap((context) => ((own.context = context), consumer)),
        Effect.provide(
          Layer.effect(
            Broker.Broker,
            assemble(broker.transport, { reconnect: Broker.backoff({ initialDelay: 50, maxDelay: 50 }) })
          )
        ),
        Effect.provide(Logger.layer([]))
      )
    )
  }
  const ended = () => worker.fiber.pollUnsafe() !== undefined
  const command = (effect) => Effect.runForkWith(worker.context)(effect)
  const lose = (items, index, end) => items.length > 0 && end(nth(items, index))

  const actions = {
    deliver: ({ which }) => Array.from({ length: 1 + (which % 4) }, broker.deliver),
    finish: ({ outcomes, which }) => running.size > 0 && finish(nth(running, which), outcomes),
    finishAll: ({ outcomes }) => [...running].toReversed().forEach((run) => finish(run, outcomes)),
    answer: ({ confirmation, which }) =>
      broker.publishes.size > 0 && broker.answer(nth(broker.publishes, which), confirmation),
    answerCancels: broker.answerCancels,
    loseChannel: ({ which }) => lose([...broker.channels], which, broker.endChannel),
    loseConnection: ({ which }) => lose([...broker.connections], which, broker.endConnection),
    pause: () => {
      if (stopping) return
      command(paused ? Consumer.resume(queue) : Consumer.pause(queue))
      paused = !paused
    },
    interrupt: () => {
      stopping = true
      worker.fiber.interruptUnsafe()
    },
    wait: ({ which }) => vi.advanceTimersByTimeAsync([60, 300, 300, 2100][which % 4])
  }

  /** What must hold whenever the consumer has nothing left to do. */
  const checkAtRest = () => {
    const held = [...broker.channels].flatMap(({ unacked }) => [...unacked.values()])
    // A pack that is on its way back whole, and whatever a drain has given up, wait for the cancel or the close.
    const prompt = !stopping && Date.now() - began < COPY_PATIENCE_MILLIS
    if (prompt && held.some((delivery) => delivery.tickets.every(({ safe }) => safe))) {
      breaches.push("a finished delivery is still unacked")
    }
    const retiring = broker.cancels.size > 0 || paused || stopping
    const waiting = held.flatMap((delivery) => delivery.tickets).filter(({ channel }) => channel.consumer)
    const suspects = held.some(({ message, tickets: own }) => message.deliveries >= 3 || own[0].suspect)
    const idle = running.size < concurrency && waiting.some(({ item, started }) => !started && !item.malformed)
    if (variant.eager && idle && !retiring && !suspects && !tickets.some(({ suspect }) => suspect)) {
      breaches.push("a delivery waits while a slot is free")
    }
  }

  const rest = async () => {
    await quiesce()
    checkAtRest()
    if (!ended()) return
    if (!stopping) breaches.push(`the consumer ended by itself: ${worker.fiber.pollUnsafe().cause}`)
    if (broker.connections.size + running.size > 0) breaches.push("a connection or a handler outlived the stop")
    note("restart")
    start()
    await quiesce()
  }

  /** Lets everything succeed until the condition holds. */
  const windDown = async (done, complaint) => {
    for (let round = 0; !done(); round++) {
      if (round === 300) return void breaches.push(complaint)
      broker.answerCancels()
      const busy = running.size + broker.publishes.size > 0 || broker.deliver()
      while (broker.deliver());
      actions.finishAll({ outcomes: ["succeed"] })
      for (const publish of Array.from(broker.publishes)) broker.answer(publish, "confirmed")
      if (!busy) await vi.advanceTimersByTimeAsync(300)
      await (stopping && worker.last ? quiesce() : rest())
    }
  }

  start()
  await quiesce()
  for (const step of steps) {
    await actions[step.action](step)
    if (!step.hurried || step.action === "interrupt") await rest()
  }
  await rest()
  if (paused) actions.pause()
  const empty = () => broker.ready.length === 0 && [...broker.channels].every(({ unacked }) => unacked.size === 0)
  await windDown(() => empty() && !stopping, "the queue did not empty")
  worker.last = true
  actions.interrupt()
  await windDown(ended, "the consumer did not stop")
  const lost = names.filter((name) => !succeeded.has(name) && !broker.dead.includes(name))
  return [...new Set(breaches), ...lost.map((name) => `${name} was neither handled nor dead-lettered`)]
}
