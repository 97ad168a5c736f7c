// What a program writes around a client that has no concurrency limit, retry or bulk publish of its own.
import { setTimeout as sleep } from "node:timers/promises"

/** Runs the workload's handler for a parsed body. It gives a promise only if it has to wait. */
export const handle = (work, value) => {
  const millis = work.onMessage(value)
  return millis > 0 ? sleep(millis) : undefined
}

/** Wraps a task so that at most `concurrency` run at once. A task that ends at once costs no promise. */
export const limit = (concurrency, task) => {
  const waiting = []
  let running = 0
  const start = (input) => {
    const pending = task(input)
    if (pending === undefined) return undefined
    running++
    return pending.then(() => {
      running--
      while (running < concurrency && waiting.length > 0) waiting.shift()()
    })
  }
  return (input) =>
    running < concurrency ? start(input) : new Promise((resolve) => waiting.push(() => resolve(start(input))))
}

/** Calls `next` when `pending` is over, at once if there is nothing to wait for. */
export const after = (pending, next) => (pending === undefined ? next() : pending.then(next))

export const retryHeaders = (headers) => ({ ...headers, "x-retry-count": (headers?.["x-retry-count"] ?? 0) + 1 })

/** Keeps `inFlight` confirmed publishes going. */
export const publishWith = async (send, { count, inFlight, valueAt }) => {
  let next = 0
  const lane = async () => {
    while (next < count) await send(valueAt(next++))
  }
  await Promise.all(Array.from({ length: inFlight }, lane))
}
