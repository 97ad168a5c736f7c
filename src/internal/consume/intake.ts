// The jobs that have arrived and wait for the pipeline, as a Stream. The prefetch bounds them.
import type { NonEmptyArray } from "effect/Array"
import { isArrayNonEmpty } from "effect/Array"
import type * as Effect from "effect/Effect"
import { Fifo } from "../runtime/fifo.ts"
import { Watch } from "../runtime/watch.ts"
import type { Job } from "./job.ts"

// A chunk is decoded in one go, so it is kept small enough not to hold up the first handler or the heartbeat.
const CHUNK_JOBS = 256
const CHUNK_BYTES = 256 * 1024

export class Intake {
  readonly #jobs = new Fifo<Job>()
  readonly #watch = new Watch()
  readonly #held: () => boolean
  #alone: Job | undefined

  /** While `held`, only a job given to `pushAlone` comes out. */
  constructor(held: () => boolean) {
    this.#held = held
  }

  push(job: Job): void {
    // Jobs of a lost channel leave from the front, even while every handler is busy and nothing is pulled.
    while (this.#jobs.peek()?.started === true) this.#jobs.shift()
    this.#jobs.push(job)
    this.#watch.changed()
  }

  /** To be called when it is no longer held. */
  wake(): void {
    this.#watch.changed()
  }

  pushAlone(job: Job): void {
    job.alone = true
    this.#alone = job
    this.#watch.changed()
  }

  /** All that one read from the socket brought comes out as one chunk. */
  readonly pull: Effect.Effect<NonEmptyArray<Job>> = this.#watch.until(() => {
    const chunk: Array<Job> = []
    let bytes = 0
    let job = this.#alone ?? this.#next()
    this.#alone = undefined
    for (; job !== undefined; job = chunk.length < CHUNK_JOBS && bytes < CHUNK_BYTES ? this.#next() : undefined) {
      if (job.started) continue
      job.stage = "taken"
      chunk.push(job)
      bytes += job.message.body.length
    }
    return isArrayNonEmpty(chunk) && chunk
  })

  #next(): Job | undefined {
    return this.#held() ? undefined : this.#jobs.shift()
  }
}
