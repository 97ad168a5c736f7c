// The stages of one consumer, wired together:
// subscription ─▶ (suspects) ─▶ intake ─▶ decode ─▶ handler ─▶ decide ─▶ settle
import type { BrokerError } from "../../BrokerError.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import type { Core } from "../connection/core.ts"
import { layoutOf } from "../format/layout.ts"
import type { Runtime } from "../runtime/runtime.ts"
import { Watch } from "../runtime/watch.ts"
import { Handlers } from "./handler.ts"
import { Intake } from "./intake.ts"
import type { Job } from "./job.ts"
import { cutOff } from "./outcome.ts"
import { Report } from "./report.ts"
import type { Settings } from "./settings.ts"
import { Settler } from "./settle.ts"
import { Subscription } from "./subscription.ts"

export class Parts {
  readonly queue: WorkQueue.Any
  readonly settings: Settings
  readonly core: Core
  readonly runtime: Runtime
  /** The user settles the messages, so nothing can be assumed about when. */
  readonly manual: boolean
  /** Changes whenever a handler ends, or a job starts to settle or ends. */
  readonly watch: Watch = new Watch()
  readonly intake: Intake = new Intake(() => this.core.docket.holds(this))
  readonly handlers: Handlers
  readonly report: Report
  readonly settler: Settler
  readonly subscription: Subscription
  #lastLoss: BrokerError | undefined

  constructor(queue: WorkQueue.Any, settings: Settings, core: Core, runtime: Runtime, manual: boolean) {
    this.queue = queue
    this.settings = settings
    this.core = core
    this.runtime = runtime
    this.manual = manual
    this.handlers = new Handlers(queue.name, settings, runtime, this.watch, core.consuming)
    this.report = new Report(queue.name, runtime, (job) => this.handlers.contextOf(job))
    this.settler = new Settler(queue, core, runtime, this.report, this.watch)
    this.subscription = new Subscription({
      core,
      runtime,
      queue: queue.name,
      tag: settings.tag,
      prefetch: settings.prefetch,
      singleActive: queue.singleActiveConsumer,
      topology: core.declarer.needed(layoutOf(queue).home.topology),
      admit: (job) => this.#admit(job),
      recall: (job) => this.settler.settle(job, cutOff),
      onJobEnd: (_, loss) => this.#jobEnded(loss),
      onError: (error) => this.report.error(error)
    })
  }

  /** Every job that has not ended. */
  jobs(): Array<Job> {
    return [...this.subscription.sessions].flatMap((session) => [...session.jobs])
  }

  #admit(job: Job): void {
    if (job.origin.retiring) {
      // A suspect that was just handed back by copy must not go round for ever. One nack does not convict it.
      if (job.message.trail.deliveryCount === 0) this.settler.giveUp(job)
      else this.settler.settle(job, cutOff)
    } else if (!this.settings.isolateCrashes || !this.core.docket.takes(job, this)) {
      this.intake.push(job)
    }
  }

  #jobEnded(loss: BrokerError | undefined): void {
    this.watch.changed()
    if (loss === undefined) return
    this.report.count("channel_lost")
    if (loss === this.#lastLoss) return
    this.#lastLoss = loss
    queueMicrotask(() => this.handlers.abandon())
  }
}
