// Left to itself, Swagger UI would send the document's address to a validator on the internet.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", deepLinking: true, validatorUrl: null });
