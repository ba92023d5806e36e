openapi: 3.1.0
info:
  title: Stockroom gateway
  version: "1"
  description: Takes orders from a shop's backend, which has authenticated the buyer.
security:
  - token: []
paths:
  /v1/sales/{sale}/orders:
    post:
      operationId: order
      summary: Ask for units. Repeating a request is safe.
      parameters:
        - { name: sale, in: path, required: true, schema: { type: string } }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [buyer]
              additionalProperties: false
              properties:
                buyer: { type: [string, integer], description: "Up to 128 bytes, compared byte for byte." }
                quantity: { type: integer, minimum: 1, default: 1 }
                device: { type: [string, integer] }
                ip: { type: string }
      responses:
        "202": { $ref: "#/components/responses/Answer", description: "`accepted`, with `order_id`." }
        "409": { $ref: "#/components/responses/Answer", description: "`duplicate`, with the first `order_id`." }
        "410": { $ref: "#/components/responses/Answer", description: "`sold_out` or `insufficient`, of the whole sale." }
        "403": { $ref: "#/components/responses/Answer", description: "`not_open`: early, paused or closed." }
        "429": { $ref: "#/components/responses/Later", description: "`rate_limited`." }
        "503": { $ref: "#/components/responses/Later", description: "`retry` while stock moves, or `unavailable`." }
        "400": { $ref: "#/components/responses/Answer", description: "`invalid`." }
        "401": { $ref: "#/components/responses/Answer", description: "`unauthorized`." }
        "404": { $ref: "#/components/responses/Answer", description: "`not_found`." }
        "413": { $ref: "#/components/responses/Answer", description: "`too_large`: over 16 KiB." }
  /v1/orders/{id}:
    parameters:
      - $ref: "#/components/parameters/Order"
    get:
      operationId: lookUp
      summary: An order's status.
      responses:
        "200": { $ref: "#/components/responses/Answer", description: "`pending`, `unpaid`, `paid`, `released` or `refused`." }
        "401": { $ref: "#/components/responses/Answer", description: "`unauthorized`." }
        "404": { $ref: "#/components/responses/Answer", description: "`not_found`." }
        "503": { $ref: "#/components/responses/Later", description: "`unavailable`." }
  /v1/orders/{id}/pay:
    parameters:
      - $ref: "#/components/parameters/Order"
    post:
      operationId: pay
      summary: Mark an order as paid.
      responses: &settled
        "200": { $ref: "#/components/responses/Answer", description: "Done, now or earlier." }
        "409": { $ref: "#/components/responses/Answer", description: "The order went another way, which `status` names." }
        "401": { $ref: "#/components/responses/Answer", description: "`unauthorized`." }
        "404": { $ref: "#/components/responses/Answer", description: "`not_found`." }
        "503": { $ref: "#/components/responses/Later", description: "`retry` while it is pending, or `unavailable`." }
  /v1/orders/{id}/cancel:
    parameters:
      - $ref: "#/components/parameters/Order"
    post:
      operationId: cancel
      summary: Release an unpaid order's units.
      responses: *settled
  /healthz:
    get:
      operationId: health
      summary: The process is running.
      security: []
      responses:
        "200": { $ref: "#/components/responses/Answer", description: "`ok`." }
  /readyz:
    get:
      operationId: ready
      summary: Redis answers, so orders can be taken.
      security: []
      responses:
        "200": { $ref: "#/components/responses/Answer", description: "`ok`." }
        "503": { $ref: "#/components/responses/Later", description: "`unavailable`." }
components:
  securitySchemes:
    token: { type: http, scheme: bearer }
  parameters:
    Order: { name: id, in: path, required: true, schema: { type: string } }
  responses:
    Answer:
      description: An answer.
      content:
        application/json: { schema: { $ref: "#/components/schemas/Answer" } }
    Later:
      description: An answer that asks for a retry.
      headers:
        Retry-After: { description: Seconds., schema: { type: integer } }
      content:
        application/json: { schema: { $ref: "#/components/schemas/Answer" } }
  schemas:
    Answer:
      type: object
      required: [status]
      properties:
        status: { type: string }
        message: { type: string }
        order_id: { type: string }
        sale: { type: string }
        buyer: { type: string }
        quantity: { type: integer }
