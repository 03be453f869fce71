# What OpenShift's security context constraints do to a Pod whose service account may not use `privileged`.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: restricted}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: is-not-privileged
      expression: >-
        !authorizer.serviceAccount(request.namespace, object.spec.?serviceAccountName.orValue('default'))
        .group('security.openshift.io').resource('securitycontextconstraints').namespace(request.namespace)
        .name('privileged').check('use').allowed()
  reinvocationPolicy: Never
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{securityContext: Object.spec.securityContext{
          runAsUser: object.spec.?securityContext.?runAsUser.orValue(1000660000)}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: restricted}
spec: {policyName: restricted}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: restricted}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: is-not-privileged
      expression: >-
        !authorizer.serviceAccount(request.namespace, object.spec.?serviceAccountName.orValue('default'))
        .group('security.openshift.io').resource('securitycontextconstraints').namespace(request.namespace)
        .name('privileged').check('use').allowed()
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - expression: >-
        ([dyn(object.spec)] + variables.containers).all(it, it.?securityContext.?runAsUser.orValue(1000660000) == 1000660000)
      message: its uid is not in the range of its namespace
    - expression: >-
        variables.containers.all(it, !it.?securityContext.?privileged.orValue(false)) &&
        object.spec.?volumes.orValue([]).all(it, !has(it.hostPath))
      message: it may not be privileged or mount the host
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: restricted}
spec: {policyName: restricted, validationActions: [Deny]}
