// The one definition that the API and the worker share.
import { Schema } from "effect"
import { WorkQueue } from "effect-rabbitmq"

export const Email = Schema.Struct({ to: Schema.String, subject: Schema.String })

export const Emails = WorkQueue.make("emails", { schema: Email, deadLetter: "annotated" })
