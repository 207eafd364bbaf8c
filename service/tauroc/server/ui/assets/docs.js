const { url } = document.getElementById("docs").dataset;
const requestInterceptor = (request) => ({ ...request, headers: { ...request.headers, "X-Requested-With": "tauroc" } });
SwaggerUIBundle({ url, requestInterceptor, dom_id: "#docs", validatorUrl: null, defaultModelsExpandDepth: 0 });
